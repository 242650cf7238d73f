// Weight gradients of 16-bit depthwise layers with channels last, on the matrix units. A warp multiplies 8 channels of
// x, at two taps, by the same channels of dy, and sums over 16 pixels of a row. Only the products of a channel with
// itself are wanted. They lie on two diagonals, and cost a fraction of what the other units would take for them.
#pragma once

#include "kernels/cuda/common/mma_sync.cuh"
#include "kernels/cuda/wgrad/operands.cuh"

namespace fkq::cuda::diagonal {

inline constexpr int kWarps = 4;
inline constexpr int kThreads = kWarps * kWarpLanes;
inline constexpr int kResidentBlocks = 3;
inline constexpr int kWarpChannels = 8;
inline constexpr int kBlockChannels = kWarps * kWarpChannels;
/// Of a tile of dy. The heights of most layers are multiples of its own.
inline constexpr int kTileRows = 14;
inline constexpr int kTileColumns = 16;
/// The cells in a row of x's tile. The last always holds zeros.
inline constexpr int kCellsInRow = 24;
/// A cell is one pixel's values, with a chunk for each warp.
inline constexpr int kCellBytes = kWarps * kChunkBytes;

/// The taps that a block sums. A larger filter is shared among blocks.
struct Window {
  [[nodiscard]] FKQ_PORTABLE constexpr int column_pairs() const { return (rows + 1) / 2; }
  [[nodiscard]] FKQ_PORTABLE constexpr int columns() const { return 2 * column_pairs(); }
  [[nodiscard]] FKQ_PORTABLE constexpr int x_rows() const { return kTileRows + rows - 1; }
  /// Shared memory holds the cells of x's tile, and then those of dy's.
  [[nodiscard]] FKQ_PORTABLE constexpr int x_cells() const { return x_rows() * kCellsInRow; }
  [[nodiscard]] constexpr int shared_bytes() const { return (x_cells() + kTileRows * kTileColumns) * kCellBytes; }

  int rows;
};

struct Parameters : WgradOperands {
  /// A block's number counts these, the fastest first, and then the slices.
  Divisor channel_blocks;
  Divisor windows_across;
  Divisor windows_down;
  int channels;
  /// A tile's number counts these, the fastest first, and then the images.
  Divisor across;
  Divisor down;
  int tiles;
  int slice_tiles;
};

/// A block's share of the weights, and of their sums.
struct Share {
  FKQ_DEVICE Share(const Parameters& p, const Window& window)
      : slice(static_cast<int>(blockIdx.x)),
        first_channel(p.channel_blocks.take(slice) * kBlockChannels),
        first_column(p.windows_across.take(slice) * window.columns()),
        first_row(p.windows_down.take(slice) * window.rows) {}

  int slice;
  int first_channel;
  /// Of the filter.
  int first_column;
  int first_row;
};

/// Where a tile of dy lies, and how much of it exists.
struct Tile {
  FKQ_DEVICE Tile(const Parameters& p, int number) {
    column = p.across.take(number) * kTileColumns;
    row = p.down.take(number) * kTileRows;
    image = number;
    columns = std::min(p.width.outputs - column, int{kTileColumns});
    rows = std::min(p.height.outputs - row, int{kTileRows});
  }

  int column;
  int row;
  std::int64_t image;
  int columns;
  int rows;
};

/// A cell's chunks lie together, since a copy is slow if it scatters them. The swizzling gives one warp's chunks of any
/// eight neighbouring cells different banks. It repeats every eight cells, and so is the same in each row.
FKQ_DEVICE unsigned chunk_address(int cell, int warp) {
  return shared_address(shared_memory()) + swizzled_address(cell * kCellBytes + warp * kChunkBytes, kWarps);
}

/// Neighbouring threads copy the chunks of one cell.
template <class T, Window kWindow>
FKQ_DEVICE void load_tile(const Parameters& p, const Share& share, const Tile& tile) {
  const int pixel = thread_number() / kWarps;
  const int chunk = thread_number() % kWarps;
  const int channel = share.first_channel + chunk * kWarpChannels;
  const bool lacks_channel = channel >= p.channels;

  const int cell_x = p.width.cell(tile.column, share.first_column + pixel);
  const bool is_in_window = pixel < tile.columns + kWindow.columns() - 1;
  const bool is_zero = lacks_channel || p.width.lacks(cell_x) || !is_in_window;
  const T* const x =
      static_cast<const T*>(p.x) + tile.image * p.x_image_stride + std::int64_t{cell_x} * p.width.x_stride + channel;
  const int x_rows = is_in_window || pixel == kCellsInRow - 1 ? tile.rows + kWindow.rows - 1 : 0;
  for (int row = 0; row < x_rows; ++row) {
    const int cell_y = p.height.cell(tile.row, share.first_row + row);
    copy_async<kChunkBytes>(chunk_address(pixel, chunk) + row * kCellsInRow * kCellBytes,
                            x + std::int64_t{cell_y} * p.height.x_stride, is_zero || p.height.lacks(cell_y) ? 1 : 0);
  }

  const int column = pixel % kTileColumns;
  const T* const dy = static_cast<const T*>(p.dy) + tile.image * p.dy_image_stride +
                      std::int64_t{tile.column + column} * p.width.dy_stride + channel;
  for (int row = pixel / kTileColumns; row < tile.rows; row += kThreads / kWarps / kTileColumns) {
    copy_async<kChunkBytes>(chunk_address(kWindow.x_cells() + column, chunk) + row * kTileColumns * kCellBytes,
                            dy + (tile.row + row) * p.height.dy_stride,
                            lacks_channel || column >= tile.columns ? 1 : 0);
  }
  commit_copies();
}

/// A row of x is loaded once for each pair of taps, and meets each row of dy whose windows hold it. Outputs that do not
/// exist meet no cell, since that may hold a NaN.
template <class T, Window kWindow>
FKQ_DEVICE void add_tile(const Tile& tile, float* sums) {
  constexpr int kPairs = kWindow.column_pairs();
  const int lane = thread_number() % kWarpLanes;
  const int warp = thread_number() / kWarpLanes;
  const int matrix = lane / kFragmentRows;
  const int output = lane % kFragmentRows + matrix / 2 * kFragmentRows;
  unsigned cells[kPairs];
  FKQ_UNROLL
  for (int pair = 0; pair < kPairs; ++pair)
    cells[pair] = chunk_address(output < tile.columns ? output + 2 * pair + matrix % 2 : kCellsInRow - 1, warp);
  const unsigned dy = chunk_address(kWindow.x_cells() + lane, warp);

  uint2 gradients[kTileRows];
  FKQ_UNROLL
  for (int row = 0; row < kWindow.x_rows(); ++row) {
    if (row >= tile.rows + kWindow.rows - 1) break;
    if (row % 2 == 0 && row < kTileRows) {
      const uint4 two_rows = load_matrices<true>(dy + row * kTileColumns * kCellBytes);
      gradients[row] = {two_rows.x, two_rows.y};
      gradients[row + 1] = {two_rows.z, two_rows.w};
    }
    uint4 shifted[kPairs];
    FKQ_UNROLL
    for (int pair = 0; pair < kPairs; ++pair)
      shifted[pair] = load_matrices<true>(cells[pair] + row * kCellsInRow * kCellBytes);
    FKQ_UNROLL
    for (int tap = 0; tap < kWindow.rows; ++tap) {
      const int dy_row = row - tap;
      if (dy_row < 0 || dy_row >= kTileRows || dy_row >= tile.rows) continue;
      FKQ_UNROLL
      for (int pair = 0; pair < kPairs; ++pair)
        add_product<T>(sums + (tap * kPairs + pair) * kFragmentSums, shifted[pair], gradients[dy_row]);
    }
  }
}

/// The diagonals pass through shared memory, so that neighbouring threads write neighbouring taps.
template <Window kWindow>
FKQ_DEVICE void write_slice(const Parameters& p, const Share& share, const float* sums) {
  constexpr int kTaps = kWindow.rows * kWindow.columns();
  auto* const diagonals = reinterpret_cast<float*>(shared_memory());
  // Four lanes share a channel of x, and each has its products with two channels of dy.
  constexpr int kLanesOfChannel = kWarpLanes / kWarpChannels;
  const int own_channel = thread_number() / kLanesOfChannel;
  if (thread_number() % kLanesOfChannel == own_channel % kWarpChannels / 2) {
    FKQ_UNROLL
    for (int tap = 0; tap < kTaps; ++tap)
      diagonals[own_channel * kTaps + tap] = own_channel % 2 == 0 ? sums[2 * tap] : sums[2 * tap + 1];
  }
  __syncthreads();

  float* const weights = p.partial + std::int64_t{share.slice} * p.weights;
  for (int number = thread_number(); number < kBlockChannels * kTaps; number += kThreads) {
    const int channel = share.first_channel + number / kTaps;
    const int row = share.first_row + number % kTaps / kWindow.columns();
    const int column = share.first_column + number % kWindow.columns();
    if (channel < p.channels && row < p.height.taps && column < p.width.taps)
      weights[channel * p.w_filter_stride + row * p.height.w_stride + column * p.width.w_stride] = diagonals[number];
  }
}

template <class T, int kRows>
__global__ void __launch_bounds__(kThreads, kResidentBlocks) sum_diagonals(const __grid_constant__ Parameters p) {
  constexpr Window kWindow = {kRows};
  static_assert(kTileColumns + kWindow.columns() <= kCellsInRow);
  const Share share(p, kWindow);
  const int first = share.slice * p.slice_tiles;
  const int end = first + std::min(p.slice_tiles, p.tiles - first);

  float sums[kRows * kWindow.column_pairs() * kFragmentSums] = {};
  await_inputs();
  admit_next_kernel();
#pragma unroll 1
  for (int number = first; number < end; ++number) {
    const Tile tile(p, number);
    load_tile<T, kWindow>(p, share, tile);
    await_copies<0>(0);
    __syncthreads();
    add_tile<T, kWindow>(tile, sums);
    __syncthreads();
  }
  write_slice<kWindow>(p, share, sums);
}

}  // namespace fkq::cuda::diagonal
