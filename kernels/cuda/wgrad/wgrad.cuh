// Weight gradients with too few channels in a group for the matrix units. A thread keeps a tile of taps in registers,
// and sums into it run after run of outputs. Neighbouring threads have neighbouring columns, or with channels last
// neighbouring filters, so that they read neighbouring memory. Each block adds up its threads' tiles, and writes
// them to its own slice of the workspace.
#pragma once

#include "kernels/cuda/wgrad/operands.cuh"

namespace fkq::cuda {

inline constexpr int kWgradThreads = 128;
inline constexpr int kWgradWarps = kWgradThreads / 32;

/// The sums of one thread. With several rows of taps, a run goes down a column of dy, and its windows share cells of
/// x. With one, it goes along a row, in steps of `Wgrad::across`, and any geometry will do.
struct TapTile {
  [[nodiscard]] FKQ_PORTABLE constexpr bool is_line() const { return rows == 1; }
  [[nodiscard]] FKQ_PORTABLE constexpr int sums() const { return filters * rows * columns; }
  /// The rows of cells that a run reads.
  [[nodiscard]] FKQ_PORTABLE constexpr int span() const { return (kRun - 1) * stride + rows; }

  int rows;
  int columns;
  /// Between the windows of a run, in those rows.
  int stride;
  int filters;
};

struct Wgrad : WgradOperands {
  /// A block's number counts these, the fastest first, and then the slices.
  Divisor column_tiles;
  Divisor row_tiles;
  Divisor depth_taps;
  Divisor group_channels;
  Divisor filter_blocks;
  /// The tiles of filters in a block: 1 or 32.
  int lanes;
  Divisor group_tiles;
  int groups;
  int group_filters;

  /// A run's number counts these, the fastest first, and then the images.
  Divisor across;
  Divisor down;
  Divisor deep;
  int runs;
  int slice_runs;
};

/// Which sums a thread has.
struct TileCorner {
  FKQ_DEVICE TileCorner(const Wgrad& p, TapTile tile) {
    int number = static_cast<int>(blockIdx.x);
    column = p.column_tiles.take(number) * tile.columns;
    row = p.row_tiles.take(number) * tile.rows;
    depth = p.depth_taps.take(number);
    channel = p.group_channels.take(number);
    group = p.filter_blocks.take(number) * p.lanes + (thread_number() & (p.lanes - 1));
    slice = number;
    const int first = p.group_tiles.take(group) * tile.filters;
    filter = group * p.group_filters + first;
    filters = group < p.groups ? std::min(tile.filters, p.group_filters - first) : 0;
  }

  int column;
  int row;
  int depth;
  /// Within the group.
  int channel;
  int group;
  int filter;
  /// How many of the tile's exist.
  int filters;
  int slice;
};

template <class T>
FKQ_DEVICE float load_or_zero(const T* from, bool is_absent) {
  return unpack<float>(load_packed_unless<1>(from, is_absent ? 1 : 0))[0];
}

/// Adds the terms of the run with that number.
template <class T, TapTile kTile>
FKQ_DEVICE void add_run(const Wgrad& p, const TileCorner& corner, int number, Vector<float, kTile.sums()>& sums) {
  const int column = p.across.take(number);
  const int row = p.down.take(number) * (kTile.is_line() ? 1 : kRun);
  const int depth = p.deep.take(number);
  const std::int64_t image = number;
  const int cell_z = p.depth.cell(depth, corner.depth);
  const int cell_y = p.height.cell(row, corner.row);
  const int cell_x = p.width.cell(column, corner.column);
  if (p.depth.lacks(cell_z)) return;
  const int outputs = kTile.is_line() ? p.across.divide(p.width.outputs - column - 1) + 1 : p.height.outputs - row;

  const T* dy = static_cast<const T*>(p.dy) + image * p.dy_image_stride +
                (corner.filter * p.dy_filter_stride + depth * p.depth.dy_stride + row * p.height.dy_stride +
                 column * p.width.dy_stride);
  float gradients[kRun][kTile.filters];
  FKQ_UNROLL
  for (int output = 0; output < kRun; ++output) {
    const T* place = dy;
    FKQ_UNROLL
    for (int filter = 0; filter < kTile.filters; ++filter, place = advanced(place, p.dy_filter_stride))
      gradients[output][filter] = load_or_zero(place, output >= outputs || filter >= corner.filters);
    dy = advanced(dy, kTile.is_line() ? p.across.value * p.width.dy_stride : p.height.dy_stride);
  }

  const int channel = corner.group * p.group_channels.value + corner.channel;
  const T* x = static_cast<const T*>(p.x) + image * p.x_image_stride +
               (channel * p.x_channel_stride + cell_z * p.depth.x_stride) + std::int64_t{cell_y} * p.height.x_stride +
               std::int64_t{cell_x} * p.width.x_stride;
  const int line_step = kTile.is_line() ? p.across.value * p.width.stride : 0;
  float cells[kTile.span()][kTile.columns];
  FKQ_UNROLL
  for (int step = 0; step < kTile.span(); ++step) {
    const bool lacks_row = p.height.lacks(cell_y + (kTile.is_line() ? 0 : step));
    const T* place = x;
    FKQ_UNROLL
    for (int tap = 0; tap < kTile.columns; ++tap, place = advanced(place, p.width.dilation * p.width.x_stride))
      cells[step][tap] =
          load_or_zero(place, lacks_row || p.width.lacks(cell_x + step * line_step + tap * p.width.dilation));
    x = advanced(x, kTile.is_line() ? line_step * p.width.x_stride : p.height.x_stride);
  }

  FKQ_UNROLL
  for (int output = 0; output < kRun; ++output) {
    // An output that does not exist must not even add zeros, since a cell that it would meet may hold a NaN.
    if (output >= outputs) break;
    FKQ_UNROLL
    for (int sum = 0; sum < kTile.sums(); ++sum) {
      const float cell = cells[output * kTile.stride + sum / kTile.columns % kTile.rows][sum % kTile.columns];
      sums[sum] += gradients[output][sum / kTile.columns / kTile.rows] * cell;
    }
  }
}

/// Adds up the tiles of those threads of the block that have the same corner, and writes the sums that exist.
template <TapTile kTile>
FKQ_DEVICE void write_slice(const Wgrad& p, const TileCorner& corner, Vector<float, kTile.sums()>& sums) {
  if (p.lanes == 1) {
    FKQ_UNROLL
    for (int distance = 16; distance > 0; distance /= 2) {
      FKQ_UNROLL
      for (int sum = 0; sum < kTile.sums(); ++sum) sums[sum] += __shfl_xor_sync(~0U, sums[sum], distance);
    }
  }
  float* const shares = reinterpret_cast<float*>(shared_memory()) + (thread_number() & (p.lanes - 1));
  if (thread_number() % 32 < p.lanes) {
    FKQ_UNROLL
    for (int sum = 0; sum < kTile.sums(); ++sum)
      shares[(sum * kWgradWarps + thread_number() / 32) * p.lanes] = sums[sum];
  }
  __syncthreads();

  float* const slice = p.partial + std::int64_t{corner.slice} * p.weights;
  for (int sum = thread_number() / p.lanes; sum < kTile.sums(); sum += kWgradThreads / p.lanes) {
    const int column = corner.column + sum % kTile.columns;
    const int row = corner.row + sum / kTile.columns % kTile.rows;
    const int filter = sum / kTile.columns / kTile.rows;
    if (column >= p.width.taps || row >= p.height.taps || filter >= corner.filters) continue;
    float total = 0;
    FKQ_UNROLL
    for (int warp = 0; warp < kWgradWarps; ++warp) total += shares[(sum * kWgradWarps + warp) * p.lanes];
    slice[(corner.filter + filter) * p.w_filter_stride + corner.channel * p.w_channel_stride +
          corner.depth * p.depth.w_stride + row * p.height.w_stride + column * p.width.w_stride] = total;
  }
}

template <class T, int kRows, int kColumns, int kStride, int kFilters>
__global__ void __launch_bounds__(kWgradThreads) sum_taps(const __grid_constant__ Wgrad p) {
  constexpr TapTile kTile = {kRows, kColumns, kStride, kFilters};
  const TileCorner corner(p, kTile);
  const int first = corner.slice * p.slice_runs;
  const int end = corner.filters > 0 ? first + std::min(p.slice_runs, p.runs - first) : 0;
  Vector<float, kTile.sums()> sums{};
  await_inputs();
  admit_next_kernel();
#pragma unroll 1
  for (int run = first + thread_number() / p.lanes; run < end; run += kWgradThreads / p.lanes)
    add_run<T, kTile>(p, corner, run, sums);
  write_slice<kTile>(p, corner, sums);
}

}  // namespace fkq::cuda
