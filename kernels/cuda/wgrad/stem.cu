// The stem family: lays a weight gradient out in tiles of pixels, and ranks the kernel's shapes.
#include "kernels/cuda/common/families.h"
#include "kernels/cuda/common/instances.h"
#include "kernels/cuda/common/ranked_family.h"
#include "kernels/cuda/wgrad/partial_sums.h"
#include "kernels/cuda/wgrad/stem.cuh"

namespace fkq::cuda {
namespace stem {
namespace {

/// With more channels in a group, a library's tiles are better.
constexpr std::int64_t kMostChannels = 64;
constexpr std::int64_t kMostPatchCells = 24 << 10;
/// The matrix units round towards zero as they add, so a longer sum would drift.
constexpr int kMostTilesInSlice = 64;

struct Options {
  std::size_t shape_number = 0;
  /// Blocks for each multiprocessor.
  int resident = 0;

  [[nodiscard]] const TileShape& shape() const { return kTileShapes.at(shape_number); }
  [[nodiscard]] Settings settings() const {
    return {{"filters", shape().filters()}, {"weights", shape().weights()}, {"blocks", resident}};
  }
};

bool takes(const Problem& problem) {
  const DType dtype = problem.a().dtype;
  if (!PartialSums::covers(problem) || !is_half(dtype) || problem.b().dtype != dtype) return false;
  const Operand& dy = problem.b();
  const std::int64_t filters = dy.size(1) / problem.groups;
  if (problem.out.size(1) > kMostChannels || filters < kChunkValues || problem.largest_span() > kMostIndexed)
    return false;
  // The kernel multiplies these by a tile's sizes, in 32 bits.
  constexpr std::int64_t kLongestStep = 1 << 16;
  if (std::max({std::ranges::max(problem.stride), std::ranges::max(problem.dilation),
                std::ranges::max(problem.padding)}) > kLongestStep)
    return false;
  // dy is copied in chunks, along its filters or its rows.
  const int axis = dy.stride(1) == 1 ? 1 : kConvRank - 1;
  const std::int64_t run = axis == 1 ? filters : dy.size(axis);
  return dy.stride(axis) == 1 && run % kChunkValues == 0 && run_alignment(dy, axis) == kFullAlignment;
}

/// The cells along one axis that the windows of so many outputs cover.
std::int64_t reach_of(const WgradAxis& axis, std::int64_t outputs) {
  return (outputs - 1) * axis.stride + std::int64_t{axis.taps - 1} * axis.dilation + 1;
}

/// What no tiling changes.
Parameters operands_of(const Problem& problem) {
  const Operand& w = problem.out;
  Parameters p{};
  p.describe(problem);
  p.group_channels = static_cast<int>(w.size(1));
  p.group_filters = static_cast<int>(w.size(0) / problem.groups);
  p.tap_columns = Divisor(w.size(4));
  p.tap_rows = Divisor(w.size(3));
  p.depth_taps = Divisor(w.size(2));
  p.groups = Divisor(problem.groups);
  return p;
}

int blocks_in_slice(const Parameters& p) { return p.weight_tiles.value * p.filter_tiles.value * p.groups.value; }
int shared_bytes(const Parameters& p) { return kDyBytes + p.patch_cells * kValueBytes; }

/// Nothing if the patch is too large.
std::optional<Parameters> lay_out(const Problem& problem, const Options& options, const Hardware& hardware) {
  Parameters p = operands_of(problem);
  const TileShape& shape = options.shape();
  const int planes = p.group_channels * p.depth.taps;
  const int plane_taps = p.height.taps * p.width.taps;
  p.weight_tiles = Divisor(ceil_div(planes * plane_taps, shape.weights()));
  p.filter_tiles = Divisor(ceil_div(p.group_filters, shape.filters()));

  // A tile is square, which gives the smallest patch, or lower and wider if the image has fewer rows.
  p.tile_height = std::min(static_cast<int>(std::bit_ceil<unsigned>(p.height.outputs)), kTileSteps);
  p.steps_across = Divisor(kTileSteps / p.tile_height);
  const int tile_width = p.steps_across.value * kStepPixels;
  p.across = Divisor(ceil_div(p.width.outputs, tile_width));
  p.down = Divisor(ceil_div(p.height.outputs, p.tile_height));
  p.deep = Divisor(p.depth.outputs);
  p.tiles = p.across.value * p.down.value * p.deep.value * static_cast<int>(problem.b().size(0));

  const std::int64_t width = reach_of(p.width, tile_width);
  const std::int64_t height = reach_of(p.height, p.tile_height);
  const int patch_planes = std::min(planes, ceil_div(shape.weights() - 1, plane_taps) + 1);
  if (std::max(width, height) > kMostPatchCells || width * height * patch_planes > kMostPatchCells) return std::nullopt;
  p.patch_width = Divisor(width);
  p.patch_height = Divisor(height);
  p.patch_cells = static_cast<int>(width * height * patch_planes);
  if (options.resident * shared_bytes(p) > hardware.shared_bytes) return std::nullopt;

  const int most_slices = std::max(options.resident * hardware.multiprocessors / blocks_in_slice(p), 1);
  p.slices = ceil_div(p.tiles, std::min(ceil_div(p.tiles, most_slices), kMostTilesInSlice));
  return p;
}

/// From counts of instructions, and not fitted to measurements.
double model_us(const Parameters& p, const Options& options, const Hardware& hardware) {
  constexpr double kCyclesPerUs = 1700;
  constexpr double kCyclesPerPatchCell = 0.4;
  constexpr double kCyclesPerFragment = 32;
  constexpr double kCyclesPerBlock = 24;
  constexpr double kWaitingCycles = 5000;
  constexpr double kPartialBytesPerUs = 2e6;
  const TileShape& shape = options.shape();
  const double step = shape.fragments * kCyclesPerFragment + shape.blocks * kCyclesPerBlock;
  const double tile = kTileSteps * step + p.patch_cells * kCyclesPerPatchCell;
  const double turns = std::ceil(1.0 * p.slices * blocks_in_slice(p) / hardware.multiprocessors);
  const double waiting = kWaitingCycles * std::ceil(turns / options.resident);
  const double cycles = ceil_div(p.tiles, p.slices) * (turns * tile + waiting);
  return cycles / kCyclesPerUs + 1.0 * p.slices * p.weights * sizeof(float) / kPartialBytesPerUs;
}

using Entry = void (*)(Parameters);

template <class T>
Entry entry_for(std::size_t number) {
  return instance<kTileShapes.size()>(number, [](auto row) -> Entry { return sum_pixels<T, row()>; });
}

Entry entry_of(DType dtype, std::size_t shape_number) {
  return dtype == DType::fp16 ? entry_for<__half>(shape_number) : entry_for<__nv_bfloat16>(shape_number);
}

class Stem final : public RankedFamily<Options> {
 public:
  explicit Stem(const Hardware& hardware) : RankedFamily(hardware, kUsualProposals) {}

  [[nodiscard]] FamilyInfo info() const override {
    return {"stem", 1, "16-bit weight gradients of layers with few channels and many filters"};
  }

 private:
  static constexpr std::size_t kUsualProposals = 6;

  [[nodiscard]] std::vector<Modelled> models(const Problem& problem) const override {
    if (!takes(problem)) return {};
    std::vector<Modelled> all;
    for (std::size_t shape = 0; shape < kTileShapes.size(); ++shape) {
      for (int resident = 1; resident <= kMostResidentBlocks; ++resident) {
        const Options options{shape, resident};
        if (const auto p = lay_out(problem, options, hardware()))
          all.push_back({options, model_us(*p, options, hardware())});
      }
    }
    return all;
  }

  [[nodiscard]] double with_memory_us(double model_us, const Problem& problem, const Rates& rates) const override {
    return std::hypot(model_us, memory_us(problem, rates)) + 2 * rates.launch_us;
  }

  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(CudaStream& stream, const Problem& problem,
                                                    const Options& options) const override {
    const Parameters p = lay_out(problem, options, stream.hardware()).value();
    const Entry entry = entry_of(problem.a().dtype, options.shape_number);
    stream.allow_all_shared_memory(entry);
    const Grid grid{dim3(p.slices * blocks_in_slice(p)), kThreads, shared_bytes(p)};
    return std::make_unique<SlicedKernel<Parameters>>(entry, grid, p, PartialSums(problem, p.slices));
  }
};

}  // namespace
}  // namespace stem

std::unique_ptr<KernelFamily> make_stem(const Hardware& hardware) { return std::make_unique<stem::Stem>(hardware); }

}  // namespace fkq::cuda
