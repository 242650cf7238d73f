// The cuDNN family. Settings are an engine and its knobs, never a heuristic's rank, which changes with the library.
#include <algorithm>
#include <mutex>

#include "kernels/cuda/common/families.h"
#include "kernels/cuda/libraries/cudnn_conv.h"
#include "kernels/operations/conv_relation.h"

namespace fkq::cuda {
namespace {

constexpr std::int64_t kMostKnobs = CUDNN_KNOB_TYPE_COUNTS;

Descriptor engine_of(const Descriptor& graph, std::int64_t index) {
  return Descriptor(CUDNN_BACKEND_ENGINE_DESCRIPTOR)
      .set(CUDNN_ATTR_ENGINE_OPERATION_GRAPH, graph)
      .set(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, index)
      .finalize("finding an engine");
}

Descriptor configure(const Descriptor& engine, const Settings& settings) {
  std::vector<Descriptor> knobs;
  for (const auto& [name, value] : settings) {
    if (!name.starts_with('k')) continue;
    knobs.push_back(
        Descriptor(CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR)
            .set(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, static_cast<cudnnBackendKnobType_t>(std::stoi(name.substr(1))))
            .set(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, value)
            .finalize("setting a knob"));
  }
  Descriptor configuration(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
  configuration.set(CUDNN_ATTR_ENGINECFG_ENGINE, engine);
  if (!knobs.empty()) configuration.set_all(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, knobs);
  return configuration.finalize("configuring an engine");
}

std::string knob_name(cudnnBackendKnobType_t type) { return fmt::format("k{}", static_cast<int>(type)); }

bool compiles_at_run_time(const Descriptor& engine) {
  const auto notes =
      engine.read<cudnnBackendBehaviorNote_t>(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
  return std::ranges::count(notes, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) > 0;
}

/// The note on reduced-precision sums is left to the check: the usual fp16 engines carry it and are accurate.
bool keeps_promises(const Descriptor& engine, const Problem& problem) {
  const auto notes =
      engine.read<cudnnBackendNumericalNote_t>(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  return std::ranges::none_of(notes, [&](cudnnBackendNumericalNote_t note) {
    // A transform mixes the terms of neighbouring outputs, so their errors and NaNs spread.
    if (note == CUDNN_NUMERICAL_NOTE_FFT || note == CUDNN_NUMERICAL_NOTE_WINOGRAD) return true;
    if (note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC) return problem.deterministic;
    if (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE) return problem.out.dtype == DType::fp32 && !problem.allow_tf32;
    return note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS && !problem.may_use_tf32();
  });
}

/// Appends what one of cuDNN's heuristics suggests, until there are `most`.
void suggest(const Descriptor& graph, const Problem& problem, cudnnBackendHeurMode_t mode, bool may_compile,
             std::size_t most, std::vector<Settings>& picks) {
  const Descriptor heuristic = Descriptor(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
                                   .set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
                                   .set(CUDNN_ATTR_ENGINEHEUR_MODE, mode)
                                   .finalize("asking for engines");
  for (const Descriptor& configuration :
       heuristic.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, 64)) {
    if (picks.size() >= most) return;
    const Descriptor engine = configuration.read(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
    if (!keeps_promises(engine, problem) || (!may_compile && compiles_at_run_time(engine))) continue;
    Settings settings;
    for (const Descriptor& knob :
         configuration.read(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, kMostKnobs)) {
      settings.push_back({knob_name(knob.read<cudnnBackendKnobType_t>(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE).at(0)),
                          knob.read<std::int64_t>(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE).at(0)});
    }
    std::ranges::sort(settings, {}, &Setting::name);
    settings.insert(settings.begin(), {"engine", engine.read<std::int64_t>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX).at(0)});
    if (std::ranges::count(picks, settings) == 0) picks.push_back(std::move(settings));
  }
}

/// Runs `action`, and says whether cuDNN went along with it.
template <class Action>
bool is_supported(Action action) {
  try {
    action();
    return true;
  } catch (const Error& error) {
    if (error.code() != Code::unsupported) throw;
    return false;
  }
}

class CudnnKernel final : public Kernel {
 public:
  CudnnKernel(cudnnHandle_t handle, const Problem& problem, const KernelSpec& spec) : compiled_(spec.compiled) {
    const auto revive = [&] {
      plan_.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, handle)
          .set_all(CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION, std::span(compiled_.c_str(), compiled_.size() + 1))
          .finalize("reading a compiled plan");
    };
    if (compiled_.empty() || !is_supported(revive)) compile(handle, problem, spec.settings);
    workspace_bytes_ = plan_.read<std::int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE).at(0);
    for (int role = 0; role < kRoleCount; ++role) {
      if (problem.has(role)) ids_.push_back(role);
    }
    ids_.push_back(kOutputId);
  }

  [[nodiscard]] std::int64_t workspace_bytes() const override { return workspace_bytes_; }
  [[nodiscard]] std::string compiled() const override { return compiled_; }

  void launch(Stream& stream, const Arguments& arguments) const override {
    std::array<const void*, kRoleCount + 1> pointers{};
    std::ranges::transform(ids_, pointers.begin(), [&](std::int64_t id) {
      return id == kOutputId ? arguments.outputs[0] : arguments.inputs[id];
    });
    const Descriptor pack = Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
                                .set_all(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids_)
                                .set_all(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, std::span(pointers).first(ids_.size()))
                                .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, arguments.workspace)
                                .finalize("binding tensors");
    cudnnContext* const handle = CudaStream::from(stream).cudnn();
    const std::scoped_lock lock(mutex_);
    check(cudnnBackendExecute(handle, plan_.get(), pack.get()), "convolving");
  }

 private:
  void compile(cudnnHandle_t handle, const Problem& problem, const Settings& settings) {
    const Descriptor engine = engine_of(conv_graph(handle, problem), setting_or(settings, "engine", -1));
    if (!keeps_promises(engine, problem)) fail(Code::unsupported, "this engine is less exact than the job asks");
    plan_ = Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
                .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, handle)
                .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configure(engine, settings))
                .finalize("building a plan");
    compiled_.clear();
    if (!compiles_at_run_time(engine)) return;
    is_supported([&] {
      constexpr auto kJson = CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION;
      const auto text = plan_.read<char>(kJson, plan_.count<char>(kJson));
      compiled_.assign(text.begin(), std::ranges::find(text, '\0'));
    });
  }

  mutable std::mutex mutex_;
  Descriptor plan_{CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR};
  std::string compiled_;
  std::int64_t workspace_bytes_ = 0;
  std::vector<std::int64_t> ids_;
};

constexpr std::int64_t kTileFilters = 64;

/// It has quick kernels that put several such groups into one tile. With fewer channels they let a NaN into the
/// neighbouring groups, and fail the check.
bool packs_groups(const Problem& problem) {
  constexpr std::int64_t kFewestChannels = 16;
  if (problem.op != Op::conv || problem.groups == 1 || !is_half(problem.out.dtype)) return false;
  const std::int64_t channels = problem.b().size(1);
  return problem.b().size(2) == 1 && channels * problem.groups == problem.out.size(1) && channels >= kFewestChannels &&
         kTileFilters % channels == 0;
}

/// How much longer its first pick takes than `forward_estimate_us` says.
double slowdown_of(const Problem& problem) {
  constexpr double kOfForwardPass = 1.2;
  constexpr double kOfOtherPasses = 1.45;
  constexpr double kOfGroups = 3;
  constexpr double kOfGroupsThatSpread = 4.8;
  constexpr double kOfPackedGroups = 1.15;
  if (packs_groups(problem)) return kOfPackedGroups;
  if (problem.groups == 1) return problem.op == Op::conv ? kOfForwardPass : kOfOtherPasses;
  return is_data_pass(problem.op) && std::ranges::max(problem.stride) > 1 ? kOfGroupsThatSpread : kOfGroups;
}

double forward_estimate_us(const Problem& problem, Layout layout, const Rates& rates) {
  constexpr std::int64_t kTileChannels = 32;
  constexpr double kMostPadding = 8;
  const double memory = memory_us(problem, rates);
  const double launches = 2.5 * rates.launch_us;
  const Problem conv = as_forward(problem);
  const std::int64_t channels = conv.b().size(1);
  const double arithmetic = arithmetic_us(problem, rates);
  if (channels == 1 && problem.groups > 1) {
    // Its quick depthwise kernels end at 7x7. Those for gradients also want channels last.
    const bool is_quick = conv.depth() <= 49 && (problem.op == Op::conv || layout == Layout::channels_last);
    return 2.5 * memory + (is_quick ? 4 : 40) * flops(problem) / rates.fp32_flops + launches;
  }
  const std::int64_t filters = conv.out.size(1) / problem.groups;
  const auto padded = [](std::int64_t count, std::int64_t tile) {
    return static_cast<double>(round_up(count, tile)) / static_cast<double>(count);
  };
  if (!is_half(problem.out.dtype) && !problem.may_use_tf32())
    return 1.6 * (memory + std::min(padded(filters, kTileFilters), kMostPadding) * arithmetic) + launches;
  // Matrix units want channels last and in whole vectors. cuDNN copies to get them, more slowly than we do.
  const bool is_product = taps_of(conv) == 1 && std::ranges::max(problem.stride) == 1 && conv.out.stride(1) % 8 == 0;
  const bool copies = (layout == Layout::channels_first && !is_product) || channels % 8 != 0 || filters % 8 != 0;
  const double channel_padding = packs_groups(problem) ? 1 : padded(channels, kTileChannels);
  const double padding = std::min(channel_padding * padded(filters, kTileFilters), kMostPadding);
  return std::max(1.2 * memory, 1.4 * padding * arithmetic) + launches + (copies ? 3 * memory + launches : 0);
}

class Cudnn final : public KernelFamily {
 public:
  [[nodiscard]] FamilyInfo info() const override {
    return {"cudnn", 1, "NVIDIA's engines for convolutions, plain or fused, and for their gradients"};
  }
  [[nodiscard]] bool is_library() const override { return true; }

  [[nodiscard]] std::optional<double> estimate_us(const Problem& problem, const Rates& rates) const override {
    const auto layout = cudnn_layout(problem);
    if (!layout) return std::nullopt;
    return slowdown_of(problem) * forward_estimate_us(problem, *layout, rates);
  }

  [[nodiscard]] std::vector<Settings> propose(Stream& stream, const Problem& problem, Tune effort) const override {
    // cuDNN accepts any fused graph, and may then run it hundreds of times slower than the plain convolution. Only
    // bias and relu have precompiled engines worth a quick search, and none is to be trusted untimed.
    const bool is_deep = effort == Tune::exhaustive;
    if (problem.has_epilogue() && !is_deep && (effort == Tune::off || problem.activation > Activation::relu)) return {};
    std::vector<Settings> picks;
    is_supported([&] {
      const Descriptor graph = conv_graph(CudaStream::from(stream).cudnn(), problem);
      const auto ask = [&](cudnnBackendHeurMode_t mode, std::size_t most) {
        is_supported([&] { suggest(graph, problem, mode, is_deep, most, picks); });
      };
      ask(CUDNN_HEUR_MODE_A, is_deep ? 48 : 8);
      if (is_deep) ask(CUDNN_HEUR_MODE_B, 80);
      if (is_deep || (picks.empty() && !problem.has_epilogue())) ask(CUDNN_HEUR_MODE_FALLBACK, picks.size() + 8);
    });
    return picks;
  }

  /// Turns one knob at a time through its range.
  [[nodiscard]] std::vector<Settings> vary(Stream& stream, const Problem& problem, const Settings& good,
                                           Tune effort) const override {
    constexpr int kMostValues = 64;
    if (effort != Tune::exhaustive) return {};
    std::vector<Settings> neighbours;
    is_supported([&] {
      const Descriptor engine =
          engine_of(conv_graph(CudaStream::from(stream).cudnn(), problem), setting_or(good, "engine", -1));
      for (const Descriptor& knob :
           engine.read(CUDNN_ATTR_ENGINE_KNOB_INFO, CUDNN_BACKEND_KNOB_INFO_DESCRIPTOR, kMostKnobs)) {
        const auto number = [&](Descriptor::Attribute attribute) { return knob.read<std::int64_t>(attribute).at(0); };
        Settings settings = good;
        const auto turned = std::ranges::find(
            settings, knob_name(knob.read<cudnnBackendKnobType_t>(CUDNN_ATTR_KNOB_INFO_TYPE).at(0)), &Setting::name);
        for (int step = 0; turned != settings.end() && step < kMostValues; ++step) {
          turned->value = number(CUDNN_ATTR_KNOB_INFO_MINIMUM_VALUE) + step * number(CUDNN_ATTR_KNOB_INFO_STRIDE);
          if (turned->value > number(CUDNN_ATTR_KNOB_INFO_MAXIMUM_VALUE)) break;
          if (is_supported([&] { configure(engine, settings); })) neighbours.push_back(settings);
        }
      }
    });
    return neighbours;
  }

  [[nodiscard]] std::unique_ptr<Kernel> build(Stream& stream, const Problem& problem,
                                              const KernelSpec& spec) const override {
    return std::make_unique<CudnnKernel>(CudaStream::from(stream).cudnn(), problem, spec);
  }
};

}  // namespace

std::string cudnn_version() {
  const std::size_t version = cudnnGetVersion();
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

std::unique_ptr<KernelFamily> make_cudnn() { return std::make_unique<Cudnn>(); }

}  // namespace fkq::cuda
