#include "kernels/runtime/built_plan.h"

#include <algorithm>

#include "kernels/base/error.h"

namespace fkq {
namespace {

Draft restate(const Registry& registry, const Problem& problem, const Plan& plan) {
  Draft draft(problem);
  for (const auto& [family, variant] : plan.restatements) {
    const Restatement& restatement = registry.restatement(family);
    if (std::ranges::count(variants_of(restatement, draft.core()), variant) == 0) {
      fail(Code::unsupported, "{}({}) does not apply to this problem", family, variant);
    }
    restatement.apply(draft, variant);
  }
  return draft;
}

std::unique_ptr<Kernel> build_mending(const Registry& registry, Stream& stream, const Problem& problem) {
  return registry.kernel(kDirectFamily).build(stream, problem, {.settings = {{std::string(kMendsSetting), 1}}});
}

}  // namespace

BuiltPlan::BuiltPlan(const Device& device, Stream& stream, const Problem& problem, const Plan& plan) {
  const Registry& registry = device.registry();
  const Draft draft = restate(registry, problem, plan);
  const KernelFamily& family = registry.kernel(plan.kernel.family);
  if (family.info().plugin != plan.kernel.plugin)
    fail(Code::unsupported, "the plugin of {} has changed since this plan was checked", plan.kernel.family);
  const auto core = draft.kernel_problem();
  if (!core || !estimate_with(family, *core, device.rates())) {
    fail(Code::unsupported, "{} cannot solve this problem", plan.kernel.family);
  }
  core_ = family.build(stream, *core, plan.kernel);

  for (const Draft::Scratch& scratch : draft.scratch()) scratch_.push_back(reserve(scratch.bytes, scratch.prepared));
  core_workspace_ = reserve(core_->workspace_bytes(), false);
  core_prepared_ = reserve(core_->prepared_bytes(), true);
  if (const std::int64_t bytes = workspace_bytes_ + prepared_bytes_; bytes > problem.workspace_limit.value_or(bytes)) {
    fail(Code::unsupported, "needs {} bytes, but workspace_limit is {}", bytes, *problem.workspace_limit);
  }

  for (Step& step : draft.steps()) {
    std::shared_ptr<const Kernel> kernel = core_;
    if (step.problem.op == Op::map) kernel = registry.kernel(kMapFamily).build(stream, step.problem, {});
    if (step.mends) kernel = build_mending(registry, stream, step.problem);
    steps_.push_back({std::move(step), std::move(kernel)});
  }
}

BuiltPlan::Slot BuiltPlan::reserve(std::int64_t bytes, bool prepared) {
  std::int64_t& used = prepared ? prepared_bytes_ : workspace_bytes_;
  return {std::exchange(used, used + round_up(bytes, kBufferAlignment)), prepared};
}

void* BuiltPlan::locate(const Binding& binding, const Arguments& arguments) const {
  const void* base = nullptr;
  std::int64_t offset = binding.offset;
  if (binding.space == Binding::Space::scratch) {
    base = scratch_[binding.slot].prepared ? arguments.prepared : arguments.workspace;
    offset += scratch_[binding.slot].offset;
  } else {
    base = binding.space == Binding::Space::input ? arguments.inputs[binding.slot] : arguments.outputs[binding.slot];
  }
  return static_cast<std::byte*>(const_cast<void*>(base)) + offset;
}

void BuiltPlan::run(const BuiltStep& built, Phase phase, Stream& stream, const Arguments& arguments) const {
  const Step& step = built.step;
  Arguments inner{.workspace = static_cast<std::byte*>(arguments.workspace) + core_workspace_.offset,
                  .prepared = static_cast<std::byte*>(arguments.prepared) + core_prepared_.offset,
                  .scalars = arguments.scalars};
  if (!step.problem.scaled) inner.scalars.alpha = 1;
  for (int role = 0; role < kRoleCount; ++role) {
    if (step.problem.has(role)) inner.inputs[role] = locate(step.inputs[role], arguments);
  }
  std::array<void*, kMostParts> outputs{};
  std::ranges::transform(step.outputs, outputs.begin(), [&](const Binding& one) { return locate(one, arguments); });
  inner.outputs = std::span(outputs).first(step.outputs.size());
  (*built.kernel.*phase)(stream, inner);
}

void BuiltPlan::prepare(Stream& stream, const Arguments& arguments) const {
  for (const BuiltStep& built : steps_) {
    run(built, built.step.prepares ? &Kernel::launch : &Kernel::prepare, stream, arguments);
  }
}

void BuiltPlan::launch(Stream& stream, const Arguments& arguments) const {
  for (const BuiltStep& built : steps_) {
    if (!built.step.prepares) run(built, &Kernel::launch, stream, arguments);
  }
}

}  // namespace fkq
