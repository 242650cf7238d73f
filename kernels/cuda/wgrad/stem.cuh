// Weight gradients of layers with few channels and many filters, as a network's first has, on the matrix units.
//
// The product's rows are filters, its columns are the weights of one filter, and it sums over pixels. A block takes
// one tile of pixels after another. It stages their dy and the patch of x under them, and gathers each weight's cells
// from that patch. It writes its sums to its own slice of the workspace.
#pragma once

#include "kernels/cuda/common/mma_sync.cuh"
#include "kernels/cuda/wgrad/operands.cuh"

namespace fkq::cuda::stem {

inline constexpr int kWarps = 4;
inline constexpr int kThreads = kWarps * kWarpLanes;
inline constexpr int kValueBytes = 2;
inline constexpr int kChunkValues = kChunkBytes / kValueBytes;
/// A step of the matrix units takes neighbouring pixels of one row.
inline constexpr int kStepPixels = kStepBytes / kValueBytes;
inline constexpr int kTileSteps = 16;
inline constexpr int kTilePixels = kTileSteps * kStepPixels;
/// The patch follows dy in shared memory.
inline constexpr int kDyBytes = kTilePixels * kRowBytes;

/// The sums of one warp. The warps of a block have the same filters, and other weights.
struct TileShape {
  /// Of `kWarpRows` filters each.
  int blocks;
  /// Of `kFragmentRows` weights each.
  int fragments;

  [[nodiscard]] constexpr int filters() const { return blocks * kWarpRows; }
  /// Of a whole block.
  [[nodiscard]] constexpr int weights() const { return kWarps * fragments * kFragmentRows; }
};

inline constexpr std::array<TileShape, 4> kTileShapes = {{{2, 2}, {2, 5}, {4, 2}, {4, 5}}};

struct Parameters : WgradOperands {
  int group_channels;
  int group_filters;

  /// A weight's index in its filter splits into these, the fastest first, and its channel. A plane is one channel's
  /// taps at one depth.
  Divisor tap_columns;
  Divisor tap_rows;
  Divisor depth_taps;

  /// A block's index splits into these, the fastest first, and its slice.
  Divisor weight_tiles;
  Divisor filter_tiles;
  Divisor groups;
  int slices;

  /// A tile's index splits into these, and its image.
  Divisor across;
  Divisor down;
  Divisor deep;
  int tiles;
  /// A tile's steps go along its rows first.
  Divisor steps_across;
  int tile_height;

  /// The patch has as many planes as any block's weights reach.
  Divisor patch_width;
  Divisor patch_height;
  int patch_cells;
};

/// Within a filter.
struct Weight {
  FKQ_DEVICE Weight(const Parameters& p, int number)
      : plane(number), column(p.tap_columns.take(plane)), row(p.tap_rows.take(plane)) {}

  int plane;
  int column;
  int row;
};

/// A block's share of the weights.
struct Share {
  FKQ_DEVICE Share(const Parameters& p, const TileShape& shape)
      : slice(static_cast<int>(blockIdx.x)),
        first_weight(p.weight_tiles.take(slice) * shape.weights()),
        first_filter(p.filter_tiles.take(slice) * shape.filters()),
        group(p.groups.take(slice)),
        first_plane(Weight(p, first_weight).plane) {}

  int slice;
  int first_weight;
  /// Within the group.
  int first_filter;
  int group;
  int first_plane;
};

/// The first pixel of a tile.
struct Corner {
  FKQ_DEVICE Corner(const Parameters& p, int tile)
      : image(tile),
        x(p.across.take(image) * p.steps_across.value * kStepPixels),
        y(p.down.take(image) * p.tile_height),
        z(p.deep.take(image)) {}

  int image;
  int x;
  int y;
  int z;
};

/// With channels last, dy is staged with a row for each pixel. Otherwise it has a row for each filter, in panels of as
/// many pixels as fill a row.
template <TileShape kShape>
FKQ_DEVICE void start_staging_dy(const Parameters& p, const Share& share, const Corner& corner) {
  constexpr int kFilterChunks = kShape.filters() / kChunkValues;
  constexpr int kPixelChunks = kTilePixels / kChunkValues;
  constexpr int kPanelPixels = kRowBytes / kValueBytes;
  const bool is_last = p.dy_filter_stride == 1;
  const int start = corner.image * p.dy_image_stride + corner.z * p.depth.dy_stride +
                    (share.group * p.group_filters + share.first_filter) * p.dy_filter_stride;
#pragma unroll 4
  for (int chunk = thread_number(); chunk < kShape.filters() * kPixelChunks; chunk += kThreads) {
    const int filter = is_last ? chunk % kFilterChunks * kChunkValues : chunk / kPixelChunks;
    const int pixel = is_last ? chunk / kFilterChunks : chunk % kPixelChunks * kChunkValues;
    int step = pixel / kStepPixels;
    const int x = corner.x + p.steps_across.take(step) * kStepPixels + pixel % kStepPixels;
    const int y = corner.y + step;
    const unsigned to =
        is_last ? swizzled(pixel, filter * kValueBytes)
                : swizzled(pixel / kPanelPixels * kShape.filters() + filter, pixel % kPanelPixels * kValueBytes);
    const bool exists = share.first_filter + filter < p.group_filters && x < p.width.outputs && y < p.height.outputs;
    const int offset = start + filter * p.dy_filter_stride + y * p.height.dy_stride + x * p.width.dy_stride;
    copy_async<kChunkBytes>(shared_address(shared_memory()) + to,
                            advanced(static_cast<const std::uint16_t*>(p.dy), exists ? offset : 0), !exists);
  }
  commit_copies();
}

FKQ_DEVICE std::uint16_t* patch() { return reinterpret_cast<std::uint16_t*>(shared_memory() + kDyBytes); }

FKQ_DEVICE std::uint16_t load_patch_cell(const Parameters& p, const Share& share, const Corner& corner, int cell) {
  const bool is_past_patch = cell >= p.patch_cells;
  const int x = p.width.cell(corner.x, 0) + p.patch_width.take(cell);
  const int y = p.height.cell(corner.y, 0) + p.patch_height.take(cell);
  int channel = share.first_plane + cell;
  const int z = p.depth.cell(corner.z, p.depth_taps.take(channel));
  const bool is_outside =
      is_past_patch || channel >= p.group_channels || p.width.lacks(x) || p.height.lacks(y) || p.depth.lacks(z);
  const int offset = corner.image * p.x_image_stride + (share.group * p.group_channels + channel) * p.x_channel_stride +
                     z * p.depth.x_stride + y * p.height.x_stride + x * p.width.x_stride;
  return load_unless<kValueBytes>(advanced(static_cast<const std::uint16_t*>(p.x), offset), is_outside);
}

FKQ_DEVICE void stage_patch(const Parameters& p, const Share& share, const Corner& corner) {
  constexpr int kLoadsInFlight = 8;
#pragma unroll 1
  for (int first = thread_number(); first < p.patch_cells; first += kLoadsInFlight * kThreads) {
    std::uint16_t cells[kLoadsInFlight];
    FKQ_UNROLL
    for (int i = 0; i < kLoadsInFlight; ++i) cells[i] = load_patch_cell(p, share, corner, first + i * kThreads);
    FKQ_UNROLL
    for (int i = 0; i < kLoadsInFlight; ++i) {
      if (first + i * kThreads < p.patch_cells) patch()[first + i * kThreads] = cells[i];
    }
  }
}

/// What one thread sums. Lane 4g + t gathers weight g of each fragment, for the pixels 2t, 2t + 1, 2t + 8 and 2t + 9.
template <class T, TileShape kShape>
class Sums {
 public:
  FKQ_DEVICE Sums(const Parameters& p, const Share& share) : p_(p), share_(share) {
    FKQ_UNROLL
    for (int fragment = 0; fragment < kShape.fragments; ++fragment) {
      const Weight weight(p, std::min(first_weight(fragment) + lane() / 4, filter_weights() - 1));
      const int line = (weight.plane - share.first_plane) * p.patch_height.value + weight.row * p.height.dilation;
      cells_[fragment] = line * p.patch_width.value + weight.column * p.width.dilation + first_pixel() * p.width.stride;
    }
  }

  FKQ_DEVICE void add_tile(const Corner& corner) {
#pragma unroll 2
    for (int step = 0; step < kTileSteps; ++step) {
      int row = step;
      const int column = p_.steps_across.take(row) * kStepPixels;
      const int pixels = p_.width.outputs - corner.x - column;
      if (pixels <= 0 || corner.y + row >= p_.height.outputs) continue;
      add_step(step, patch() + row * p_.height.stride * p_.patch_width.value + column * p_.width.stride, pixels);
    }
  }

  FKQ_DEVICE void store() const {
    float* const slice = p_.partial + std::int64_t{share_.slice} * p_.weights;
    FKQ_UNROLL
    for (int column = 0; column < 2 * kShape.fragments; ++column) {
      const int fragment = column / 2;
      const int number = first_weight(fragment) + first_column() + column % 2;
      if (number >= filter_weights()) continue;
      const int offset = share_.group * p_.group_filters * p_.w_filter_stride + offset_in_filter(number);
      FKQ_UNROLL
      for (int half = 0; half < 2 * kShape.blocks; ++half) {
        const int filter = share_.first_filter + half * kFragmentRows + lane() / 4;
        const int block = half / 2;
        const int place = half % 2 * 2 + column % 2;
        if (filter < p_.group_filters) slice[offset + filter * p_.w_filter_stride] = sums_[block][fragment][place];
      }
    }
  }

 private:
  static FKQ_DEVICE int lane() { return thread_number() % kWarpLanes; }
  /// The first pixel of a step that this lane gathers.
  static FKQ_DEVICE int first_pixel() { return lane() % 4 * 2; }
  /// The first weight of a fragment whose sums this lane holds.
  static FKQ_DEVICE int first_column() { return lane() % 4 * 2; }

  [[nodiscard]] FKQ_DEVICE int first_weight(int fragment) const {
    return share_.first_weight + (thread_number() / kWarpLanes * kShape.fragments + fragment) * kFragmentRows;
  }
  [[nodiscard]] FKQ_DEVICE int filter_weights() const {
    return p_.group_channels * p_.depth.taps * p_.height.taps * p_.width.taps;
  }
  [[nodiscard]] FKQ_DEVICE int offset_in_filter(int number) const {
    const Weight weight(p_, number);
    int channel = weight.plane;
    const int depth = p_.depth_taps.take(channel);
    return channel * p_.w_channel_stride + depth * p_.depth.w_stride + weight.row * p_.height.w_stride +
           weight.column * p_.width.w_stride;
  }

  [[nodiscard]] FKQ_DEVICE uint4 load_dy(int step, int block) const {
    constexpr int kPanelSteps = kRowBytes / kStepBytes;
    const unsigned dy = shared_address(shared_memory());
    if (p_.dy_filter_stride == 1)
      return load_transposed_first_factor(dy + step * kStepPixels * kRowBytes, block * kWarpRows, 0);
    return load_first_factor(dy, step / kPanelSteps * kShape.filters() + block * kWarpRows,
                             step % kPanelSteps * kStepBytes);
  }

  /// Only the first `pixels` exist. The others' cells are masked, since their dy of 0 times a NaN is NaN.
  FKQ_DEVICE void add_step(int step, const std::uint16_t* corner, int pixels) {
    constexpr int kHalfStep = kStepPixels / 2;
    constexpr int kValueBits = 16;
    const auto mask = [&](int pixel) { return pixel + 1 < pixels ? ~0U : pixel < pixels ? ~0U >> kValueBits : 0U; };
    const auto pair = [&](const std::uint16_t* cell) {
      return cell[0] | unsigned{cell[p_.width.stride]} << kValueBits;
    };
    uint4 dy[kShape.blocks];
    FKQ_UNROLL
    for (int block = 0; block < kShape.blocks; ++block) dy[block] = load_dy(step, block);
    FKQ_UNROLL
    for (int fragment = 0; fragment < kShape.fragments; ++fragment) {
      const std::uint16_t* const first = corner + cells_[fragment];
      const uint2 cells = {pair(first) & mask(first_pixel()),
                           pair(first + kHalfStep * p_.width.stride) & mask(first_pixel() + kHalfStep)};
      FKQ_UNROLL
      for (int block = 0; block < kShape.blocks; ++block) add_product<T>(sums_[block][fragment], dy[block], cells);
    }
  }

  const Parameters& p_;
  const Share& share_;
  /// In the patch, for the tile's first step.
  int cells_[kShape.fragments];
  float sums_[kShape.blocks][kShape.fragments][kFragmentSums] = {};
};

inline constexpr int kMostResidentBlocks = 3;

template <class T, std::size_t kShapeNumber>
__global__ void __launch_bounds__(kThreads, kMostResidentBlocks) sum_pixels(const __grid_constant__ Parameters p) {
  constexpr TileShape kShape = kTileShapes[kShapeNumber];
  const Share share(p, kShape);
  Sums<T, kShape> sums(p, share);
  await_inputs();
#pragma unroll 1
  for (int tile = share.slice; tile < p.tiles; tile += p.slices) {
    const Corner corner(p, tile);
    start_staging_dy<kShape>(p, share, corner);
    stage_patch(p, share, corner);
    await_copies<0>(0);
    __syncthreads();
    sums.add_tile(corner);
    __syncthreads();
  }
  admit_next_kernel();
  sums.store();
}

}  // namespace fkq::cuda::stem
