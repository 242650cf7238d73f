// The sliding family: picks a strip and a block's channels, and cuts the sums into slices that fill the GPU.
#include "kernels/cuda/common/families.h"
#include "kernels/cuda/common/instances.h"
#include "kernels/cuda/common/ranked_family.h"
#include "kernels/cuda/wgrad/partial_sums.h"
#include "kernels/cuda/wgrad/sliding.cuh"

namespace fkq::cuda {
namespace sliding {
namespace {

constexpr auto kStrips =
    std::to_array<Strip>({{3, 1, 16}, {3, 1, 8}, {3, 2, 16}, {3, 2, 8}, {5, 1, 8}, {5, 2, 8}, {7, 1, 8}});
/// Of a block's channels in one cell. With fewer, its loads would use too little of each line of the cache.
constexpr auto kBlockBytes = std::to_array({128, 64});
/// Blocks for each multiprocessor that the slices aim at. Of equals, the rule takes the first.
constexpr auto kBlockCounts = std::to_array({4, 3, 6, 8});
constexpr int kMostRows = 8;
constexpr std::size_t kUsualProposals = 16;

struct Options {
  [[nodiscard]] const Strip& strip() const { return kStrips[strip_number]; }
  [[nodiscard]] Settings settings() const {
    return {{"columns", strip().columns}, {"bytes", strip().bytes}, {"lanes", lanes}, {"blocks", blocks}};
  }

  std::size_t strip_number;
  int lanes;
  int blocks;
};

bool fits(const Strip& strip, const Problem& problem) {
  const WgradAxis width = axis_of(problem, 2);
  const int alignment = std::min(run_alignment(problem.a(), 1), run_alignment(problem.b(), 1));
  const bool has_whole_loads = problem.groups * size_of(problem.a().dtype) % strip.bytes == 0;
  return width.stride == strip.stride && width.dilation == 1 && alignment >= strip.bytes && has_whole_loads;
}

/// How some options cover a problem.
struct Covering {
  Covering(const Problem& problem, const Options& options, int multiprocessors)
      : strip(options.strip()), thread_channels(strip.bytes / size_of(problem.a().dtype)) {
    Parameters& p = parameters;
    p.describe(problem);
    p.channels = static_cast<int>(problem.groups);
    p.column_tiles = Divisor(ceil_div(p.width.taps, strip.columns));
    p.row_tiles = Divisor(ceil_div(p.height.taps, kMostRows));
    p.depth_taps = Divisor(p.depth.taps);
    p.channel_blocks = Divisor(ceil_div(p.channels, options.lanes * thread_channels));
    p.lanes = Divisor(options.lanes);
    p.rows = Divisor(ceil_div(p.height.taps, p.row_tiles.value));
    p.teams = kThreads / (p.lanes.value * p.rows.value);

    p.across = Divisor(ceil_div(p.width.outputs, kRun));
    p.down = Divisor(p.height.outputs);
    p.deep = Divisor(p.depth.outputs);
    p.runs = p.across.value * p.down.value * p.deep.value * static_cast<int>(problem.b().size(0));
    const int wanted_slices = std::max(options.blocks * multiprocessors / slice_blocks(), 1);
    p.slice_runs = round_up(ceil_div(p.runs, wanted_slices), p.teams);
  }

  [[nodiscard]] int slice_blocks() const {
    const Parameters& p = parameters;
    return p.column_tiles.value * p.row_tiles.value * p.depth_taps.value * p.channel_blocks.value;
  }

  [[nodiscard]] int slices() const { return ceil_div(parameters.runs, parameters.slice_runs); }
  [[nodiscard]] int thread_sums() const { return thread_channels * strip.columns; }

  /// Those of one thread, roughly.
  [[nodiscard]] double instructions() const {
    constexpr int kPerRun = 40;
    constexpr int kPerLoad = 6;
    constexpr int kPerSum = 12;
    const int of_run = kPerRun + (strip.span() + kRun) * (kPerLoad + thread_channels) + kRun * thread_sums();
    return static_cast<double>(parameters.slice_runs) / parameters.teams * of_run + kPerSum * thread_sums();
  }

  Strip strip;
  int thread_channels;
  /// Without the addresses.
  Parameters parameters{};
};

using Entry = void (*)(Parameters);

template <class T>
Entry entry_for(std::size_t number) {
  return instance<kStrips.size()>(number, [](auto row) -> Entry {
    constexpr auto kRow = kStrips[row()];
    return slide_taps<T, kRow.columns, kRow.stride, kRow.bytes>;
  });
}

Entry entry_of(DType dtype, std::size_t strip_number) {
  if (dtype == DType::fp32) return entry_for<float>(strip_number);
  return dtype == DType::fp16 ? entry_for<__half>(strip_number) : entry_for<__nv_bfloat16>(strip_number);
}

class Sliding final : public RankedFamily<Options> {
 public:
  explicit Sliding(const Hardware& hardware) : RankedFamily(hardware, kUsualProposals) {}

  [[nodiscard]] FamilyInfo info() const override {
    return {"sliding", 1, "weight gradients of depthwise layers with channels last"};
  }

 private:
  [[nodiscard]] std::vector<Modelled> models(const Problem& problem) const override {
    std::vector<Modelled> all;
    if (!PartialSums::covers(problem) || !is_depthwise_with_channels_last(problem)) return all;
    for (std::size_t number = 0; number < kStrips.size(); ++number) {
      if (!fits(kStrips[number], problem)) continue;
      for (const int block_bytes : kBlockBytes) {
        for (const int blocks : kBlockCounts) {
          const Options options{number, block_bytes / kStrips[number].bytes, blocks};
          all.push_back({options, model_us(Covering(problem, options, hardware().multiprocessors))});
        }
      }
    }
    return all;
  }

  /// A multiprocessor can issue one instruction for a whole block in each cycle.
  [[nodiscard]] double model_us(const Covering& covering) const {
    constexpr double kCyclesPerUs = 1700;
    constexpr double kShareOfCyclesThatIssue = 0.65;
    constexpr int kBlocksThatHideWaits = 4;
    const int blocks = ceil_div(covering.slices() * covering.slice_blocks(), hardware().multiprocessors);
    return round_up(blocks, kBlocksThatHideWaits) * covering.instructions() / (kShareOfCyclesThatIssue * kCyclesPerUs);
  }

  [[nodiscard]] double with_memory_us(double model_us, const Problem& problem, const Rates& rates) const override {
    constexpr double kOverBestMemoryTime = 1.25;
    return std::max(kOverBestMemoryTime * memory_us(problem, rates), model_us) + 2 * rates.launch_us;
  }

  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(CudaStream& /*stream*/, const Problem& problem,
                                                    const Options& options) const override {
    const Covering covering(problem, options, hardware().multiprocessors);
    const int shared_bytes = kThreads * share_pitch(covering.thread_sums()) * int{sizeof(float)};
    const Grid grid{dim3(covering.slices() * covering.slice_blocks()), kThreads, shared_bytes};
    return std::make_unique<SlicedKernel<Parameters>>(entry_of(problem.a().dtype, options.strip_number), grid,
                                                      covering.parameters, PartialSums(problem, covering.slices()));
  }
};

}  // namespace
}  // namespace sliding

std::unique_ptr<KernelFamily> make_sliding(const Hardware& hardware) {
  return std::make_unique<sliding::Sliding>(hardware);
}

}  // namespace fkq::cuda
