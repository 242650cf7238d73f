// The diagonal family: picks a window of taps, and cuts the sums into slices that fill the GPU.
#include "kernels/cuda/common/families.h"
#include "kernels/cuda/common/instances.h"
#include "kernels/cuda/common/ranked_family.h"
#include "kernels/cuda/wgrad/diagonal.cuh"
#include "kernels/cuda/wgrad/partial_sums.h"

namespace fkq::cuda {
namespace diagonal {
namespace {

constexpr auto kWindows = std::to_array<Window>({{3}, {5}, {7}});
/// Blocks for each multiprocessor that the slices aim at. Of equals, the rule takes the first.
constexpr auto kBlockCounts = std::to_array({kResidentBlocks, 2, 2 * kResidentBlocks});
constexpr std::size_t kUsualProposals = 6;

struct Options {
  [[nodiscard]] const Window& window() const { return kWindows[window_number]; }
  [[nodiscard]] Settings settings() const { return {{"rows", window().rows}, {"blocks", blocks}}; }

  std::size_t window_number;
  int blocks;
};

bool covers(const Problem& problem) {
  if (!PartialSums::covers(problem) || !is_depthwise_with_channels_last(problem)) return false;
  if (!is_half(problem.a().dtype) || problem.groups % kWarpChannels != 0) return false;
  if (std::min(run_alignment(problem.a(), 1), run_alignment(problem.b(), 1)) < kChunkBytes) return false;
  WgradOperands axes{};
  axes.describe(problem);
  const bool is_planar =
      axes.depth.cells == 1 && axes.depth.outputs == 1 && axes.depth.taps == 1 && axes.depth.padding == 0;
  const auto is_dense = [](const WgradAxis& axis) { return axis.stride == 1 && axis.dilation == 1; };
  return is_planar && is_dense(axes.height) && is_dense(axes.width);
}

int slice_blocks(const Parameters& p) { return p.channel_blocks.value * p.windows_across.value * p.windows_down.value; }

Parameters lay_out(const Problem& problem, const Options& options, const Hardware& hardware) {
  Parameters p{};
  p.describe(problem);
  p.channels = static_cast<int>(problem.groups);
  p.channel_blocks = Divisor(ceil_div(p.channels, kBlockChannels));
  p.windows_across = Divisor(ceil_div(p.width.taps, options.window().columns()));
  p.windows_down = Divisor(ceil_div(p.height.taps, options.window().rows));
  p.across = Divisor(ceil_div(p.width.outputs, kTileColumns));
  p.down = Divisor(ceil_div(p.height.outputs, kTileRows));
  p.tiles = p.across.value * p.down.value * static_cast<int>(problem.b().size(0));
  const int wanted_slices = std::max(options.blocks * hardware.multiprocessors / slice_blocks(p), 1);
  p.slice_tiles = ceil_div(p.tiles, wanted_slices);
  return p;
}

int slices_of(const Parameters& p) { return ceil_div(p.tiles, p.slice_tiles); }

using Entry = void (*)(Parameters);

template <class T>
Entry entry_for(std::size_t number) {
  return instance<kWindows.size()>(number, [](auto row) -> Entry { return sum_diagonals<T, kWindows[row()].rows>; });
}

class Diagonal final : public RankedFamily<Options> {
 public:
  explicit Diagonal(const Hardware& hardware) : RankedFamily(hardware, kUsualProposals) {}

  [[nodiscard]] FamilyInfo info() const override {
    return {"diagonal", 1, "16-bit weight gradients of depthwise layers with channels last, on the matrix units"};
  }

 private:
  [[nodiscard]] std::vector<Modelled> models(const Problem& problem) const override {
    std::vector<Modelled> all;
    if (!covers(problem)) return all;
    for (std::size_t number = 0; number < kWindows.size(); ++number) {
      for (const int blocks : kBlockCounts) {
        const Options options{number, blocks};
        all.push_back({options, model_us(lay_out(problem, options, hardware()), options.window())});
      }
    }
    return all;
  }

  /// A block waits for each of its tiles, and then takes turns at the matrix units with the other resident ones.
  [[nodiscard]] double model_us(const Parameters& p, const Window& window) const {
    constexpr double kProductsPerUs = 260;
    constexpr double kWaitUs = 2;
    const int blocks = ceil_div(slices_of(p) * slice_blocks(p), hardware().multiprocessors);
    const int products = std::min(p.height.outputs, kTileRows) * window.rows * window.column_pairs();
    return p.slice_tiles * (blocks * products / kProductsPerUs + ceil_div(blocks, kResidentBlocks) * kWaitUs);
  }

  [[nodiscard]] double with_memory_us(double model_us, const Problem& problem, const Rates& rates) const override {
    constexpr double kOverBestMemoryTime = 1.3;
    return std::max(kOverBestMemoryTime * memory_us(problem, rates), model_us) + 2 * rates.launch_us;
  }

  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(CudaStream& stream, const Problem& problem,
                                                    const Options& options) const override {
    const Parameters p = lay_out(problem, options, hardware());
    const Entry entry = problem.a().dtype == DType::fp16 ? entry_for<__half>(options.window_number)
                                                         : entry_for<__nv_bfloat16>(options.window_number);
    stream.allow_all_shared_memory(entry);
    const Grid grid{dim3(slices_of(p) * slice_blocks(p)), kThreads, options.window().shared_bytes()};
    return std::make_unique<SlicedKernel<Parameters>>(entry, grid, p, PartialSums(problem, slices_of(p)));
  }
};

}  // namespace
}  // namespace diagonal

std::unique_ptr<KernelFamily> make_diagonal(const Hardware& hardware) {
  return std::make_unique<diagonal::Diagonal>(hardware);
}

}  // namespace fkq::cuda
