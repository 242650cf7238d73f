// The wgrad family: picks a tile of taps, and cuts the sums into slices that fill the GPU.
#include "kernels/cuda/common/families.h"
#include "kernels/cuda/common/instances.h"
#include "kernels/cuda/wgrad/partial_sums.h"
#include "kernels/cuda/wgrad/wgrad.cuh"

namespace fkq::cuda {
namespace {

constexpr auto kTapTiles = std::to_array<TapTile>({{3, 3, 1, 1},
                                                   {3, 3, 2, 1},
                                                   {5, 5, 1, 1},
                                                   {5, 5, 2, 1},
                                                   {7, 7, 1, 1},
                                                   {1, 4, 1, 1},
                                                   {1, 8, 1, 1},
                                                   {3, 3, 1, 4},
                                                   {3, 3, 2, 4},
                                                   {1, 2, 1, 8},
                                                   {1, 8, 1, 4}});
/// With more channels and more filters in a group, the matrix units win.
constexpr std::int64_t kMostGroupSize = 8;
/// Blocks for each multiprocessor that the slices aim at. The rule takes the first.
constexpr auto kBlockCounts = std::to_array<std::int64_t>({8, 4, 16});
constexpr std::size_t kMostProposedTiles = 3;

bool has_few_channels(const Problem& problem) {
  const DType dtype = problem.a().dtype;
  if (!PartialSums::covers(problem) || problem.b().dtype != dtype || (!is_half(dtype) && dtype != DType::fp32))
    return false;
  return std::min(problem.out.size(1), problem.out.size(0) / problem.groups) <= kMostGroupSize && fits_32_bits(problem);
}

/// How one tile covers a problem.
struct Covering {
  Covering(const Problem& problem, std::size_t tile_number) : number(tile_number), tile(kTapTiles[tile_number]) {
    const Operand& dy = problem.b();
    const Operand& w = problem.out;
    Wgrad& p = parameters;
    p.describe(problem);

    p.groups = static_cast<int>(problem.groups);
    p.group_filters = static_cast<int>(w.size(0) / problem.groups);
    p.group_tiles = Divisor(ceil_div(p.group_filters, tile.filters));
    const int filter_tiles = p.groups * p.group_tiles.value;
    constexpr int kFewestSideBySide = 8;
    p.lanes = p.dy_filter_stride == 1 && filter_tiles >= kFewestSideBySide ? 32 : 1;
    p.filter_blocks = Divisor(ceil_div(filter_tiles, p.lanes));
    p.column_tiles = Divisor(ceil_div(p.width.taps, tile.columns));
    p.row_tiles = Divisor(ceil_div(p.height.taps, tile.rows));
    p.depth_taps = Divisor(p.depth.taps);
    p.group_channels = Divisor(w.size(1));

    p.across = Divisor(ceil_div(p.width.outputs, tile.is_line() ? kRun : 1));
    p.down = Divisor(ceil_div(p.height.outputs, tile.is_line() ? 1 : kRun));
    p.deep = Divisor(p.depth.outputs);
    p.runs = p.across.value * p.down.value * p.deep.value * static_cast<int>(dy.size(0));
  }

  [[nodiscard]] bool fits() const {
    const Wgrad& p = parameters;
    const bool has_rows = p.height.taps > 1 && p.height.stride == tile.stride && p.height.dilation == 1;
    return (tile.is_line() || has_rows) && (tile.filters == 1 || p.group_filters > 1);
  }

  [[nodiscard]] int slice_blocks() const {
    const Wgrad& p = parameters;
    return p.column_tiles.value * p.row_tiles.value * p.depth_taps.value * p.group_channels.value *
           p.filter_blocks.value;
  }

  /// Those of all threads, roughly.
  [[nodiscard]] double instructions() const {
    constexpr int kPerRun = 60;
    constexpr int kPerLoad = 4;
    // Where neighbouring threads read far apart, each load takes several turns.
    constexpr int kPerScatteredLoad = 32;
    const Wgrad& p = parameters;
    const auto per_load = [&](int column_stride, int filter_stride) {
      return (p.lanes == 1 ? column_stride : filter_stride) <= kMostGroupSize ? kPerLoad : kPerScatteredLoad;
    };
    const int of_x = per_load(p.width.x_stride, p.groups > 1 ? p.x_channel_stride : 0) * tile.span() * tile.columns;
    const int of_dy = per_load(p.width.dy_stride, p.dy_filter_stride) * kRun * tile.filters;
    return static_cast<double>(slice_blocks()) * p.lanes * p.runs * (kPerRun + of_x + of_dy + kRun * tile.sums());
  }

  [[nodiscard]] Settings settings(std::int64_t blocks) const {
    return {{"rows", tile.rows}, {"columns", tile.columns}, {"filters", tile.filters}, {"blocks", blocks}};
  }

  std::size_t number;
  TapTile tile;
  /// Without the addresses and `slice_runs`.
  Wgrad parameters{};
};

/// The one with the least work first. Never empty, since a line of one filter fits all.
std::vector<Covering> coverings_of(const Problem& problem) {
  std::vector<Covering> coverings;
  for (std::size_t number = 0; number < kTapTiles.size(); ++number) {
    if (const Covering covering(problem, number); covering.fits()) coverings.push_back(covering);
  }
  std::ranges::stable_sort(coverings, {}, &Covering::instructions);
  return coverings;
}

using WgradEntry = void (*)(Wgrad);

template <class T>
WgradEntry entry_for(std::size_t number) {
  return instance<kTapTiles.size()>(number, [](auto row) -> WgradEntry {
    constexpr auto kRow = kTapTiles[row()];
    return sum_taps<T, kRow.rows, kRow.columns, kRow.stride, kRow.filters>;
  });
}

WgradEntry entry_of(DType dtype, std::size_t tile_number) {
  if (dtype == DType::fp32) return entry_for<float>(tile_number);
  return dtype == DType::fp16 ? entry_for<__half>(tile_number) : entry_for<__nv_bfloat16>(tile_number);
}

/// So many that there are about `blocks` blocks, and every thread has as many runs as the others.
int runs_in_slice(const Covering& covering, std::int64_t blocks) {
  const Wgrad& p = covering.parameters;
  const auto slices = static_cast<int>(std::max<std::int64_t>(blocks / covering.slice_blocks(), 1));
  return round_up(ceil_div(p.runs, slices), kWgradThreads / p.lanes);
}

std::unique_ptr<Kernel> make_kernel(const Problem& problem, const Covering& covering, std::int64_t blocks) {
  Wgrad p = covering.parameters;
  p.slice_runs = runs_in_slice(covering, blocks);
  const int slices = ceil_div(p.runs, p.slice_runs);
  const int shared_bytes = covering.tile.sums() * kWgradWarps * p.lanes * int{sizeof(float)};
  const Grid grid{dim3(slices * covering.slice_blocks()), kWgradThreads, shared_bytes};
  return std::make_unique<SlicedKernel<Wgrad>>(entry_of(problem.a().dtype, covering.number), grid, p,
                                               PartialSums(problem, slices));
}

class WgradFamily final : public KernelFamily {
 public:
  explicit WgradFamily(const Hardware& hardware) : multiprocessors_(hardware.multiprocessors) {}

  [[nodiscard]] FamilyInfo info() const override {
    return {"wgrad", 1, "weight gradients of depthwise layers, and of those with few channels or filters"};
  }

  [[nodiscard]] std::optional<double> estimate_us(const Problem& problem, const Rates& rates) const override {
    if (!has_few_channels(problem)) return std::nullopt;
    // An instruction may do two operations, and not every cycle issues one.
    const Covering covering = coverings_of(problem).front();
    const double issuing = 2 * 1.7 * covering.instructions() / rates.fp32_flops;
    // Each lane writes its sums apart from the others'.
    constexpr double kWritesPerUs = 500;
    const double writing =
        static_cast<double>(kBlockCounts.front()) * covering.parameters.lanes * covering.tile.sums() / kWritesPerUs;
    return std::max(1.3 * memory_us(problem, rates), issuing) + writing + 2 * rates.launch_us;
  }

  [[nodiscard]] std::vector<Settings> propose(Stream& /*stream*/, const Problem& problem, Tune effort) const override {
    const std::vector<Covering> coverings = coverings_of(problem);
    const std::size_t count =
        std::min(coverings.size(), effort == Tune::exhaustive ? kTapTiles.size() : kMostProposedTiles);
    std::vector<Settings> proposals;
    for (const Covering& covering : std::span(coverings).first(count)) {
      for (const std::int64_t blocks : kBlockCounts) proposals.push_back(covering.settings(blocks));
    }
    return proposals;
  }

  [[nodiscard]] std::unique_ptr<Kernel> build(Stream& /*stream*/, const Problem& problem,
                                              const KernelSpec& spec) const override {
    for (const Covering& covering : coverings_of(problem)) {
      for (const std::int64_t blocks : kBlockCounts) {
        if (covering.settings(blocks) != spec.settings) continue;
        return make_kernel(problem, covering, blocks * multiprocessors_);
      }
    }
    decline("wgrad has no such kernel for this problem");
  }

 private:
  std::int64_t multiprocessors_;
};

}  // namespace

std::unique_ptr<KernelFamily> make_wgrad(const Hardware& hardware) { return std::make_unique<WgradFamily>(hardware); }

}  // namespace fkq::cuda
