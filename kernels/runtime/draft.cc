#include "kernels/runtime/draft.h"

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "kernels/runtime/device.h"

namespace fkq {
namespace {

using Space = Binding::Space;

/// On the job's own tensors.
Step whole_step(const Problem& problem) {
  Step step{.problem = problem};
  for (int role = 0; role < kRoleCount; ++role) step.inputs[role] = {Space::input, role};
  for (int part = 0; part < std::ssize(output_parts(problem)); ++part) step.outputs.push_back({Space::output, part});
  return step;
}

Step copy_step(const Operand& from, const Binding& source, const Operand& to, const Binding& target) {
  Step step{.problem = {.op = Op::map, .inputs = {from}, .out = to}, .inputs = {source}, .outputs = {target}};
  step.prepares = from.constant;
  return step;
}

/// A view that runs backwards does not begin at its first element, so it promises no alignment.
Operand starting_at(Operand view, std::int64_t offset) {
  const bool runs_backwards = std::ranges::min(view.strides) < 0;
  view.alignment = runs_backwards ? size_of(view.dtype) : alignment_at(view, offset);
  return view;
}

/// A map writes one tensor, so one with a split output becomes a map for each part. `whole` says how it is cut.
void append_parts(const Step& step, Problem whole, std::vector<Step>& steps) {
  whole.out = step.problem.out;
  const int axis = whole.channel_axis();
  std::size_t slot = 0;
  for (const auto& [operand, first_channel] : output_parts(whole)) {
    Step part = step;
    part.problem.split.clear();
    part.problem.out = operand;
    part.outputs = {step.outputs[slot++]};
    for (int role = 0; role < kRoleCount; ++role) {
      auto& input = part.problem.inputs[role];
      if (!input) continue;
      const std::int64_t skipped = first_channel * input->strides[axis];
      part.inputs[role].offset += skipped * size_of(input->dtype);
      input->alignment = alignment_at(*input, skipped);
      input = cropped(*input, operand.shape);
    }
    steps.push_back(std::move(part));
  }
}

/// `product_dtype`, were there no addends.
DType bare_product_dtype(const Problem& problem) {
  const DType a = problem.a().dtype;
  const DType b = problem.b().dtype;
  const DType out = problem.out.dtype;
  if (problem.has_integer_sums()) return problem.may_overflow_int32() ? DType::fp64 : DType::int32;
  if (a == DType::fp64 || b == DType::fp64 || out == DType::fp64) return DType::fp64;
  const DType factor = a == DType::int8 ? b : a;
  // fp16 might overflow before alpha or a scale is applied.
  if (out == DType::fp16 && (problem.has_scales() || defers_alpha(problem))) return DType::fp32;
  const bool needs_range = problem.has_scales() || (out == DType::fp16 && is_gated(problem.activation));
  if (needs_range && operation_of(problem.op).adds_before_rounding) return DType::fp32;
  return is_half(out) && (factor == out || is_fp8(factor)) ? out : DType::fp32;
}

}  // namespace

bool defers_alpha(const Problem& problem) { return problem.scaled && !operation_of(problem.op).has_free_alpha; }

bool finishes_its_sums(const Problem& problem) {
  return problem.adds_before_rounding() && bare_product_dtype(problem) == problem.out.dtype;
}

DType product_dtype(const Problem& problem) {
  return finishes_its_sums(problem) ? DType::fp32 : bare_product_dtype(problem);
}

bool follows_first_axis(const Problem& problem, int role) {
  return role != kB || (operation_of(problem.op).batching == Batching::leading_axes && problem.out.rank() > 2);
}

Draft::Draft(const Problem& problem) : whole_(problem), core_(whole_step(problem)) {}

Binding Draft::add_scratch(const Operand& operand) {
  scratch_.push_back({operand.bytes(), operand.constant});
  return {Space::scratch, static_cast<int>(scratch_.size()) - 1};
}

void Draft::gather(Role role, const Operand& from, Operand to, const Spatial& padding) {
  to.constant = from.constant;
  const Binding target = add_scratch(to);
  before_.push_back(copy_step(from, core_.inputs[role], distinct(to), target));
  before_.back().problem.padding = padding;
  core_.inputs[role] = target;
  core_.problem.inputs[role] = std::move(to);
  staging_[role].reset();
}

void Draft::restage(Role role, const Operand& staged) {
  auto& input = *core_.problem.inputs[role];
  // A copy with finer axes than the input's cannot extend them.
  const bool is_fine = staging_[role] && before_[*staging_[role]].problem.out.rank() != input.rank();
  if (!staging_[role] || (is_fine && staged.shape != input.shape)) {
    gather(role, Operand(input), staged);
    staging_[role] = before_.size() - 1;
    return;
  }
  const bool constant = input.constant;
  input = staged;
  input.constant = constant;
  Operand& target = before_[*staging_[role]].problem.out;
  target = is_fine ? refined(input, target.shape) : distinct(input);
  scratch_[core_.inputs[role].slot].bytes = input.bytes();
}

void Draft::move_input(Role role, Operand view, std::int64_t offset) {
  core_.inputs[role].offset += offset * size_of(view.dtype);
  core_.problem.inputs[role] = starting_at(std::move(view), offset);
  staging_[role].reset();
}

void Draft::restage_finely(Role role, const Operand& staged, const Dims& shape) {
  auto& input = *core_.problem.inputs[role];
  gather(role, Operand(input), refined(staged, shape));
  staging_[role] = before_.size() - 1;
  const bool constant = input.constant;
  input = staged;
  input.constant = constant;
}

void Draft::scatter(const Operand& from, const Operand& to) {
  const Binding source = add_scratch(from);
  after_.insert(after_.begin(), copy_step(from, source, to, core_.outputs.front()));
  core_.outputs = {source};
  redirected_ = false;
}

/// The new pass takes over the core's outputs and activation.
void Draft::add_last_pass(const Operand& staged, const Binding& binding) {
  Problem& core = core_.problem;
  Step finish = copy_step(staged, binding, core.out, {});
  finish.outputs = std::exchange(core_.outputs, {binding});
  finish.problem.activation = std::exchange(core.activation, Activation::identity);
  finish.problem.split = std::exchange(core.split, {});
  if (defers_alpha(core) || staged.dtype == DType::int32) finish.problem.scaled = std::exchange(core.scaled, false);
  after_.insert(after_.begin(), std::move(finish));
}

void Draft::defer_addends_and_scales() {
  Step& finish = after_.front();
  for (int role = kAddend; role < kValueRoleCount; ++role) {
    auto& input = core_.problem.inputs[role];
    if (!input) continue;
    finish.problem.inputs[role] = cropped(*input, finish.problem.out.shape);
    finish.inputs[role] = core_.inputs[role];
    input.reset();
  }
}

void Draft::redirect_to(const Operand& staged) {
  if (!std::exchange(redirected_, true)) add_last_pass(staged, add_scratch(staged));
  Problem& finish = after_.front().problem;
  finish.inputs[kA] = cropped(staged, finish.out.shape);
  scratch_[core_.outputs.front().slot].bytes = staged.bytes();
  core_.problem.out = staged;
}

void Draft::redirect(const Dims& shape, const Dims& strides) {
  redirect_to({.dtype = product_dtype(core()), .shape = shape, .strides = strides});
  defer_addends_and_scales();
}

void Draft::redirect_narrowly(const Dims& shape, const Dims& strides) {
  if (finishes_its_sums(core())) {
    redirect_to({.dtype = core().out.dtype, .shape = shape, .strides = strides});
  } else {
    redirect(shape, strides);
  }
}

void Draft::redirect_in_place() {
  add_last_pass(core().out, Binding(core_.outputs.front()));
  if (!finishes_its_sums(core())) defer_addends_and_scales();
  redirected_ = false;
}

void Draft::redirect_gate(DType dtype) {
  Problem& core = core_.problem;
  Dims shape = core.out.shape;
  const std::int64_t columns = std::exchange(shape.back(), 2 * shape.back());
  const Operand both = dense(dtype, shape);
  const Operand half = cropped(both, core.out.shape);
  add_last_pass(half, add_scratch(both));
  Step& finish = after_.front();
  finish.problem.inputs[kB] = starting_at(half, columns);
  finish.inputs[kB] = finish.inputs[kA];
  finish.inputs[kB].offset = columns * size_of(dtype);
  core.out = both;
  core.gate = false;
  redirected_ = false;
}

void Draft::redirect_whole() {
  add_last_pass(core().out, add_scratch(core().out));
  std::swap(core_.problem.activation, after_.front().problem.activation);
  redirected_ = false;
}

void Draft::redirect_finely(const Operand& staged, Operand view, std::int64_t offset, const Dims& shape) {
  add_last_pass(starting_at(std::move(view), offset), add_scratch(staged));
  defer_addends_and_scales();
  Step& finish = after_.front();
  finish.inputs[kA].offset = offset * size_of(staged.dtype);
  finish.problem.out = refined(finish.problem.out, shape);
  for (int role = kAddend; role < kRoleCount; ++role) {
    if (auto& input = finish.problem.inputs[role]) input = refined(*input, shape);
  }
  core_.problem.out = staged;
  redirected_ = false;
}

void Draft::drop_stride(Op op, const Spatial& padding) {
  core_.problem.op = op;
  core_.problem.stride = {1, 1, 1};
  core_.problem.padding = padding;
}

void Draft::reinterpret(Problem problem) {
  core_.problem = std::move(problem);
  staging_ = {};
  redirected_ = false;
}

void Draft::repeat(Problem piece, const Dims& starts) {
  reinterpret(std::move(piece));
  starts_ = starts;
}

std::int64_t Draft::bytes_per_row(const Binding& binding) const {
  if (binding.space == Space::output) {
    return output_parts(whole_)[binding.slot].operand.strides[0] * size_of(whole_.out.dtype);
  }
  if (binding.space == Space::scratch || !follows_first_axis(whole_, binding.slot)) return 0;
  const auto& input = whole_.inputs[binding.slot];
  return input ? input->strides[0] * size_of(input->dtype) : 0;
}

std::vector<Step> Draft::steps() const {
  std::vector<Step> once = before_;
  once.push_back(core_);
  for (const Step& step : after_) {
    if (step.problem.split.empty()) {
      once.push_back(step);
    } else {
      append_parts(step, whole_, once);
    }
  }
  std::vector<Step> steps;
  for (const std::int64_t start : starts_) {
    for (Step step : once) {
      for (Binding& binding : step.inputs) binding.offset += start * bytes_per_row(binding);
      for (Binding& binding : step.outputs) binding.offset += start * bytes_per_row(binding);
      steps.push_back(std::move(step));
    }
  }
  if (is_mended_) steps.emplace_back(whole_step(whole_)).mends = true;
  return steps;
}

std::int64_t Draft::scratch_bytes() const {
  std::int64_t total = 0;
  for (const Scratch& one : scratch_) total += round_up(one.bytes, kBufferAlignment);
  return total;
}

std::optional<Problem> Draft::kernel_problem() const {
  Problem problem = core();
  if (problem.workspace_limit) *problem.workspace_limit -= scratch_bytes();
  return problem.workspace_limit.value_or(0) < 0 ? std::nullopt : std::optional(problem);
}

std::vector<const Problem*> Draft::copies() const {
  std::vector<const Problem*> maps;
  for (const auto* steps : {&before_, &after_}) {
    for (const Step& step : *steps) {
      if (!step.prepares) maps.push_back(&step.problem);
    }
  }
  return maps;
}

std::string Draft::finish() const {
  std::vector<std::string> passes;
  const Operand* written = &core().out;
  for (const Step& step : after_) {
    const Problem& map = step.problem;
    std::vector<std::string_view> words;
    if (product(written->shape) > product(map.a().shape)) words.emplace_back("crop");
    if (map.has_epilogue() || map.scaled) words.emplace_back(map.has(kB) ? "gate" : "epilogue");
    if (!map.split.empty()) words.emplace_back("split");
    if (words.empty()) words.emplace_back(map.a().dtype != map.out.dtype ? "convert" : "rearrange");
    passes.push_back(fmt::to_string(fmt::join(words, "+")));
    written = &map.out;
  }
  return fmt::to_string(fmt::join(passes, " > "));
}

}  // namespace fkq
