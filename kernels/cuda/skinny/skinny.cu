// The skinny family: ranks the kernel's tiles and slices by a model, and launches one.
#include "kernels/cuda/common/families.h"
#include "kernels/cuda/common/instances.h"
#include "kernels/cuda/common/ranked_family.h"
#include "kernels/cuda/skinny/kernel.cuh"

namespace fkq::cuda {
namespace skinny {
namespace {

bool has_aligned_runs(const Operand& factor, int axis) {
  return factor.stride(axis) == 1 && run_alignment(factor, axis) >= kFullAlignment;
}

bool is_covered(const Problem& problem) {
  constexpr std::int64_t kMostRows = 256;
  const Operand& out = problem.out;
  if (problem.op != Op::gemm || out.dtype != DType::fp32 || !has_plain_epilogue(problem)) return false;
  // cuBLASLt's kernels for vectors are faster.
  if (out.size(-2) == 1 || out.size(-1) == 1) return false;
  if (out.size(-2) > kMostRows || product(out.shape) != out.size(-2) * out.size(-1)) return false;
  return problem.largest_span() <= kMostIndexed && has_aligned_runs(problem.a(), -1) &&
         (has_aligned_runs(problem.b(), -2) || has_aligned_runs(problem.b(), -1));
}

int stages_of(const Problem& gemm) { return static_cast<int>(ceil_div<std::int64_t>(gemm.depth(), kStageTerms)); }

struct Options {
  std::size_t tile_number;
  int slices;

  [[nodiscard]] const TileShape& tile() const { return kTileShapes.at(tile_number); }
  [[nodiscard]] Settings settings() const { return {{"rows", tile().rows}, {"split_k", slices}}; }
  [[nodiscard]] dim3 blocks(const Problem& gemm) const {
    return dim3(ceil_div<std::int64_t>(gemm.out.size(-1), tile().columns),
                ceil_div<std::int64_t>(gemm.out.size(-2), tile().rows), slices);
  }
  [[nodiscard]] int block_count(const Problem& gemm) const {
    const dim3 grid = blocks(gemm);
    return static_cast<int>(grid.x * grid.y * grid.z);
  }
};

Strides strides_of(const std::optional<Operand>& operand) {
  return operand ? Strides{static_cast<int>(operand->stride(-2)), static_cast<int>(operand->stride(-1))} : Strides{};
}

class SkinnyKernel final : public Kernel {
 public:
  SkinnyKernel(CudaStream& stream, Problem problem, const Options& options) : problem_(std::move(problem)) {
    parameters_ = {.a_strides = strides_of(problem_.a()),
                   .b_strides = strides_of(problem_.b()),
                   .out_strides = strides_of(problem_.out),
                   .bias_strides = strides_of(problem_.inputs[kBias]),
                   .scale_strides = strides_of(problem_.inputs[kScaleB]),
                   .rows = static_cast<int>(problem_.out.size(-2)),
                   .columns = Divisor(problem_.out.size(-1)),
                   .terms = static_cast<int>(problem_.depth()),
                   .slices = options.slices,
                   .slice_stages = ceil_div(stages_of(problem_), options.slices)};
    const bool is_along_k = has_aligned_runs(problem_.b(), -2);
    entry_ = instance<kTileShapes.size()>(options.tile_number, [&](auto row) -> Entry {
      return is_along_k ? multiply<row(), true> : multiply<row(), false>;
    });
    grid_ = {options.blocks(problem_), kThreads, kStages * options.tile().stage_values() * int{sizeof(float)}};
    stream.allow_all_shared_memory(entry_);
  }

  [[nodiscard]] std::int64_t workspace_bytes() const override {
    return parameters_.slices == 1 ? 0 : std::int64_t{parameters_.slices} * outputs() * int{sizeof(float)};
  }

  void launch(Stream& stream, const Arguments& arguments) const override {
    Parameters p = parameters_;
    p.a = static_cast<const float*>(arguments.inputs[kA]);
    p.b = static_cast<const float*>(arguments.inputs[kB]);
    p.partial = static_cast<float*>(arguments.workspace);
    p.destination = {problem_, arguments};
    p.prefetch = {problem_, arguments};
    CudaStream::from(stream).launch(entry_, grid_, p);
    if (p.slices > 1) CudaStream::from(stream).launch(add_slices, {dim3(ceil_div(outputs(), kThreads)), kThreads}, p);
  }

 private:
  using Entry = void (*)(Parameters);

  [[nodiscard]] int outputs() const { return parameters_.rows * parameters_.columns.value; }

  Problem problem_;
  Parameters parameters_{};
  Entry entry_;
  Grid grid_;
};

/// It leaves out the wait for memory. The costs are fitted to an H100's times.
double model_us(const Problem& gemm, const Options& options, const Hardware& hardware) {
  constexpr double kCyclesPerUs = 1800;
  constexpr double kStageCyclesPerOutput = 0.84;
  constexpr double kStageCycles = 480;
  constexpr double kFinishingCyclesPerOutput = 1.3;
  constexpr double kAddingSlicesUs = 1.9;
  const int outputs = options.tile().rows * options.tile().columns;
  const double stage = outputs * kStageCyclesPerOutput + kStageCycles;
  const double block = ceil_div(stages_of(gemm), options.slices) * stage + outputs * kFinishingCyclesPerOutput;
  const int sharing = ceil_div(options.block_count(gemm), hardware.multiprocessors);
  return sharing * block / kCyclesPerUs + (options.slices > 1 ? kAddingSlicesUs : 0);
}

class Skinny final : public RankedFamily<Options> {
 public:
  explicit Skinny(const Hardware& hardware) : RankedFamily(hardware, kUsualProposals) {}

  [[nodiscard]] FamilyInfo info() const override { return {"skinny", 1, "fused fp32 GEMMs with few rows"}; }

 private:
  static constexpr std::size_t kUsualProposals = 10;

  /// Slices go as far as to give each multiprocessor a few blocks.
  [[nodiscard]] std::vector<Modelled> models(const Problem& problem) const override {
    std::vector<Modelled> all;
    if (!is_covered(problem)) return all;
    const int stages = stages_of(problem);
    for (std::size_t tile = 0; tile < kTileShapes.size(); ++tile) {
      if (tile > 0 && kTileShapes[tile].rows >= 2 * problem.out.size(-2)) break;
      const int tiles = Options{tile, 1}.block_count(problem);
      int previous = 0;
      for (const int sharing : {0, 1, 2, 3, 4}) {
        const int wanted = std::max(sharing * hardware().multiprocessors / tiles, 1);
        // So many that none is left without terms.
        const Options options{tile, ceil_div(stages, ceil_div(stages, wanted))};
        if (options.slices != std::exchange(previous, options.slices))
          all.push_back({options, model_us(problem, options, hardware())});
      }
    }
    return all;
  }

  [[nodiscard]] double with_memory_us(double model_us, const Problem& problem, const Rates& rates) const override {
    constexpr double kShareOfLaunch = 0.7;
    // The model counts Hopper's cycles, and other cards may have half the arithmetic units.
    constexpr double kArithmeticSlowdown = 2;
    const double busy_us = std::max(model_us, kArithmeticSlowdown * arithmetic_us(problem, rates));
    return std::hypot(busy_us, memory_us(problem, rates)) + kShareOfLaunch * rates.launch_us;
  }

  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(CudaStream& stream, const Problem& problem,
                                                    const Options& options) const override {
    return std::make_unique<SkinnyKernel>(stream, problem, options);
  }
};

}  // namespace
}  // namespace skinny

std::unique_ptr<KernelFamily> make_skinny(const Hardware& hardware) {
  return std::make_unique<skinny::Skinny>(hardware);
}

}  // namespace fkq::cuda
