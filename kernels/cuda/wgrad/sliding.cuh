// Weight gradients of depthwise layers with channels last. A thread has a few neighbouring channels and one row of
// taps, and slides that along run after run of outputs. The block's other threads have the other rows of taps, and meet
// the same cells in the cache. Each block adds up its threads' sums, and writes them to its own slice of the workspace.
#pragma once

#include "kernels/cuda/wgrad/operands.cuh"

namespace fkq::cuda::sliding {

inline constexpr int kThreads = 128;
inline constexpr int kWidestLoad = 16;

/// What one thread sums.
struct Strip {
  /// The cells that a run's windows cover.
  [[nodiscard]] FKQ_PORTABLE constexpr int span() const { return (kRun - 1) * stride + columns; }

  int columns;
  int stride;
  /// Of its channels in one cell.
  int bytes;
};

struct Parameters : WgradOperands {
  /// A block's number counts these, the fastest first, and then the slices.
  Divisor column_tiles;
  Divisor row_tiles;
  Divisor depth_taps;
  Divisor channel_blocks;
  int channels;

  /// A thread's number counts these, the fastest first. Each team takes runs of its own.
  Divisor lanes;
  Divisor rows;
  int teams;

  /// A run's number counts these, the fastest first, and then the images.
  Divisor across;
  Divisor down;
  Divisor deep;
  int runs;
  int slice_runs;
};

/// The first of a block's sums, or of a thread's.
struct Corner {
  int column;
  int row;
  int depth;
  int channel;
};

/// The floats that a thread's sums take in shared memory. The odd number spreads the threads over the banks.
FKQ_PORTABLE constexpr int share_pitch(int sums) { return sums | 1; }

template <int kChannels, class T>
FKQ_DEVICE Packed<T, kChannels> load_or_zeros(const T* from, bool is_absent) {
  if constexpr (sizeof(T) * kChannels == kWidestLoad) {
    unsigned words[kWidestLoad / sizeof(unsigned)];
    load_words_unless(words, from, is_absent ? 1 : 0);
    return from_bits<Packed<T, kChannels>>(words);
  } else {
    return load_packed_unless<kChannels>(from, is_absent ? 1 : 0);
  }
}

/// A bf16 value is the upper half of a float, so one shift or mask converts it. `unpack` takes more instructions.
template <class T, int kCount>
FKQ_DEVICE Vector<float, kCount> to_floats(const Packed<T, kCount>& packed) {
  if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    constexpr int kHalfBits = 16;
    constexpr unsigned kUpperHalf = ~0U << kHalfBits;
    const auto pairs = from_bits<Vector<unsigned, kCount / 2>>(packed);
    Vector<unsigned, kCount> bits;
    FKQ_UNROLL
    for (int i = 0; i < kCount; ++i) bits[i] = i % 2 == 0 ? pairs[i / 2] << kHalfBits : pairs[i / 2] & kUpperHalf;
    return from_bits<Vector<float, kCount>>(bits);
  } else {
    return unpack<float>(packed);
  }
}

/// Adds the terms of the run with that number. The sums go by channel, and then by column.
template <class T, Strip kStrip, int kSums>
FKQ_DEVICE void add_run(const Parameters& p, const Corner& corner, int number, Vector<float, kSums>& sums) {
  constexpr int kChannels = kSums / kStrip.columns;
  const int column = p.across.take(number) * kRun;
  const int row = p.down.take(number);
  const int depth = p.deep.take(number);
  const std::int64_t image = number;
  const int cell_z = p.depth.cell(depth, corner.depth);
  const int cell_y = p.height.cell(row, corner.row);
  const int cell_x = p.width.cell(column, corner.column);
  if (p.depth.lacks(cell_z) || p.height.lacks(cell_y)) return;
  const int outputs = p.width.outputs - column;

  const T* dy = static_cast<const T*>(p.dy) + image * p.dy_image_stride +
                (corner.channel + depth * p.depth.dy_stride + row * p.height.dy_stride + column * p.width.dy_stride);
  Packed<T, kChannels> gradients[kRun];
  FKQ_UNROLL
  for (int output = 0; output < kRun; ++output, dy = advanced(dy, p.width.dy_stride))
    gradients[output] = load_or_zeros<kChannels>(dy, output >= outputs);

  const T* x = static_cast<const T*>(p.x) + image * p.x_image_stride +
               (corner.channel + cell_z * p.depth.x_stride + cell_y * p.height.x_stride) +
               std::int64_t{cell_x} * p.width.x_stride;
  Packed<T, kChannels> cells[kStrip.span()];
  FKQ_UNROLL
  for (int step = 0; step < kStrip.span(); ++step, x = advanced(x, p.width.x_stride))
    cells[step] = load_or_zeros<kChannels>(x, p.width.lacks(cell_x + step));

  Vector<float, kChannels> values[kStrip.span()];
  FKQ_UNROLL
  for (int output = 0; output < kRun; ++output) {
    // An output that does not exist must not even add zeros, since a cell that it would meet may hold a NaN.
    if (output >= outputs) break;
    const auto gradient = to_floats(gradients[output]);
    FKQ_UNROLL
    for (int tap = 0; tap < kStrip.columns; ++tap) {
      const int step = output * kStrip.stride + tap;
      // Each cell is converted once, by the first window that holds it.
      const bool is_new = output == 0 || tap + kStrip.stride >= kStrip.columns;
      if (is_new) values[step] = to_floats(cells[step]);
      FKQ_UNROLL
      for (int channel = 0; channel < kChannels; ++channel)
        sums[channel * kStrip.columns + tap] += gradient[channel] * values[step][channel];
    }
  }
}

/// Adds up the teams' sums, and writes those that exist. Neighbouring threads write neighbouring taps.
template <int kColumns, int kSums>
FKQ_DEVICE void write_slice(const Parameters& p, const Corner& block, int slice, const Vector<float, kSums>& sums) {
  constexpr int kChannels = kSums / kColumns;
  constexpr int kPitch = share_pitch(kSums);
  auto* const shares = reinterpret_cast<float*>(shared_memory());
  FKQ_UNROLL
  for (int sum = 0; sum < kSums; ++sum) shares[thread_number() * kPitch + sum] = sums[sum];
  __syncthreads();

  const int team_threads = p.lanes.value * p.rows.value;
  float* const weights = p.partial + std::int64_t{slice} * p.weights + block.depth * p.depth.w_stride;
  for (int number = thread_number(); number < team_threads * kSums; number += kThreads) {
    const int column = number % kColumns;
    const int channel = p.rows.divide(number / kColumns);
    const int row = number / kColumns - channel * p.rows.value;
    const bool has_tap = block.column + column < p.width.taps && block.row + row < p.height.taps;
    if (!has_tap || block.channel + channel >= p.channels) continue;
    const int owner = row * p.lanes.value + channel / kChannels;
    const float* const share = shares + owner * kPitch + channel % kChannels * kColumns + column;
    float total = 0;
    for (int team = 0; team < p.teams; ++team) total += share[team * team_threads * kPitch];
    weights[(block.channel + channel) * p.w_filter_stride + (block.row + row) * p.height.w_stride +
            (block.column + column) * p.width.w_stride] = total;
  }
}

template <class T, int kColumns, int kStride, int kBytes>
__global__ void __launch_bounds__(kThreads) slide_taps(const __grid_constant__ Parameters p) {
  constexpr int kChannels = kBytes / sizeof(T);
  int block_number = static_cast<int>(blockIdx.x);
  Corner block{};
  block.column = p.column_tiles.take(block_number) * kColumns;
  block.row = p.row_tiles.take(block_number) * p.rows.value;
  block.depth = p.depth_taps.take(block_number);
  block.channel = p.channel_blocks.take(block_number) * p.lanes.value * kChannels;
  const int slice = block_number;

  int own_number = thread_number();
  Corner own = block;
  own.channel += p.lanes.take(own_number) * kChannels;
  own.row += p.rows.take(own_number);
  const int team = own_number;
  const bool has_sums = team < p.teams && own.channel < p.channels && own.row < p.height.taps;
  const int first = slice * p.slice_runs;
  const int end = has_sums ? first + std::min(p.slice_runs, p.runs - first) : 0;

  Vector<float, kChannels * kColumns> sums{};
  await_inputs();
  admit_next_kernel();
#pragma unroll 1
  for (int run = first + team; run < end; run += p.teams)
    add_run<T, Strip{kColumns, kStride, kBytes}>(p, own, run, sums);
  write_slice<kColumns>(p, block, slice, sums);
}

}  // namespace fkq::cuda::sliding
