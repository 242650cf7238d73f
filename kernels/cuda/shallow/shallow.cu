// The shallow family: ranks the kernel's tilings by a model, and launches one.
#include <cmath>

#include "kernels/cuda/common/families.h"
#include "kernels/cuda/common/instances.h"
#include "kernels/cuda/common/ranked_family.h"
#include "kernels/cuda/shallow/kernel.cuh"
#include "kernels/cuda/shallow/tiling.cuh"

namespace fkq::cuda {
namespace shallow {
namespace {

using Entry = void (*)(Parameters);

template <class T>
Entry entry_for(std::size_t number) {
  return instance<kShapes.size()>(number, [](auto row) -> Entry { return convolve_lines<T, row()>; });
}

Entry entry_of(DType dtype, std::size_t shape_number) {
  if (dtype == DType::fp32) return entry_for<float>(shape_number);
  return dtype == DType::fp16 ? entry_for<__half>(shape_number) : entry_for<__nv_bfloat16>(shape_number);
}

class ShallowKernel final : public Kernel {
 public:
  ShallowKernel(CudaStream& stream, Problem problem, const Tiling& tiling)
      : problem_(std::move(problem)),
        tiling_(tiling),
        entry_(entry_of(problem_.out.dtype, tiling.options.shape_number)) {
    stream.allow_all_shared_memory(entry_);
  }

  void launch(Stream& stream, const Arguments& arguments) const override {
    Parameters p = tiling_.parameters;
    p.input.data = arguments.inputs[kA];
    p.weights.data = arguments.inputs[kB];
    p.prefetch = {problem_, arguments};
    p.destination = {problem_, arguments};
    CudaStream::from(stream).launch(entry_, tiling_.grid, p);
  }

 private:
  Problem problem_;
  Tiling tiling_;
  Entry entry_;
};

/// It leaves out tiles that would be more than half empty, unless they are the smallest.
std::vector<Options> options_for(const Problem& conv) {
  if (!is_covered(conv)) return {};
  const std::int64_t filters = conv.out.size(1) / conv.groups;
  std::vector<Options> all;
  for (std::size_t shape = 0; shape < kShapes.size(); ++shape) {
    if (kShapes[shape].has_pixel_rows != has_pixel_rows(conv)) continue;
    if (kShapes[shape].filters >= 2 * filters && !all.empty()) continue;
    for (const int warps : {2, 4, kMostWarps}) {
      const int pixels = warps * kWarpPixels;
      for (int strip = conv.out.size(3) == 1 ? pixels : kWarpRows; strip <= pixels; strip *= 2) {
        all.push_back({shape, warps, strip});
        if (strip >= conv.out.size(4)) break;
      }
    }
  }
  return all;
}

/// The costs follow from the kernel's instructions, and are scaled to an H200's times.
/// A multiprocessor is bound by the sum of its warps' work, or by one warp's chain of waits. This leaves out the wait
/// for memory.
double model_us(const Tiling& tiling, const Problem& conv, const Hardware& hardware) {
  constexpr double kCyclesPerUs = 1650;
  constexpr double kStepCyclesPerFilter = 0.9;
  constexpr double kGatheringCycles = 45;
  constexpr double kStoringCyclesPerFilter = 3;
  constexpr double kStoringCyclesPerRun = 0.5;
  constexpr double kCyclesPerChunk = 0.5;
  constexpr double kCyclesPerLine = 2;
  constexpr double kWarpsToHideWaits = 5;
  constexpr double kStageCycles = 400;
  constexpr double kCyclesPerWeightByte = 0.04;
  const Parameters& p = tiling.parameters;
  const Options& options = tiling.options;
  const int filters = options.shape().filters;
  const double step = std::hypot(filters * kStepCyclesPerFilter, kGatheringCycles);
  const int runs = kWarpPixels * size_of(conv.out.dtype) / p.output.run_bytes;
  const double storing = filters * (kStoringCyclesPerFilter + kStoringCyclesPerRun * runs / kFragmentRows);
  const double loading = p.input.lines * (kCyclesPerLine + p.input.line_chunks.value * kCyclesPerChunk);
  const double tile = options.warps * (p.channel_blocks * p.stage_steps * step + storing) + p.channel_blocks * loading;

  const int blocks = static_cast<int>(tiling.grid.blocks.x * tiling.grid.blocks.y);
  const double turns = ceil_div(p.tiles, static_cast<int>(tiling.grid.blocks.x));
  const double sharing = ceil_div(blocks, hardware.multiprocessors);
  const double waves = std::ceil(sharing / tiling.resident);
  const double busy = sharing * (turns * tile + filters * p.weights.pitch * kCyclesPerWeightByte);
  const double chain = waves * turns * (tile / options.warps * kWarpsToHideWaits + p.channel_blocks * kStageCycles);
  return std::hypot(busy, chain) / kCyclesPerUs;
}

class Shallow final : public RankedFamily<Options> {
 public:
  explicit Shallow(const Hardware& hardware) : RankedFamily(hardware, kUsualProposals) {}

  [[nodiscard]] FamilyInfo info() const override {
    return {"shallow", 1, "fused 16-bit and TF32 convolutions whose filters fit into shared memory, with no copies"};
  }

 private:
  static constexpr std::size_t kUsualProposals = 12;

  [[nodiscard]] std::vector<Modelled> models(const Problem& problem) const override {
    std::vector<Modelled> all;
    for (const Options& options : options_for(problem)) {
      if (const auto tiling = Tiler(problem, options, hardware()).lay_out())
        all.push_back({options, model_us(*tiling, problem, hardware())});
    }
    return all;
  }

  [[nodiscard]] double with_memory_us(double model_us, const Problem& problem, const Rates& rates) const override {
    constexpr double kMemorySlowdown = 1.2;
    constexpr double kLaunchSlowdown = 1.3;
    return std::hypot(model_us, kMemorySlowdown * memory_us(problem, rates)) + kLaunchSlowdown * rates.launch_us;
  }

  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(CudaStream& stream, const Problem& problem,
                                                    const Options& options) const override {
    return std::make_unique<ShallowKernel>(stream, problem, Tiler(problem, options, hardware()).lay_out().value());
  }
};

}  // namespace
}  // namespace shallow

std::unique_ptr<KernelFamily> make_shallow(const Hardware& hardware) {
  return std::make_unique<shallow::Shallow>(hardware);
}

}  // namespace fkq::cuda
