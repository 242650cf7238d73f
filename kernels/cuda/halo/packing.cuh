// Copies weights into the order in which the halo kernel's stages hold them, so that one bulk copy fills a stage. That
// is by group, tile of filters, depth tap, block of channels, tap, chunk and filter.
#pragma once

#include "kernels/cuda/halo/parameters.cuh"

namespace fkq::cuda::halo {

inline constexpr int kPackingThreads = 128;
/// Neighbouring threads write this many neighbouring chunks, and beyond that read neighbouring weights.
inline constexpr int kPackedTogether = 2;

struct Packing {
  const void* weights;
  uint4* packed;
  Prefetch prefetch;
  int count;
  Divisor tap_columns;
  Divisor tap_rows;
  Divisor depth_taps;
  Divisor chunks;
  Divisor channel_blocks;
  Divisor filter_pairs;
  Divisor filter_tiles;
  /// See `TileShape::run`. 2 keeps the filters in order.
  Divisor run;
  int filters;
  int filter_stride;
  int block_stride;
  int z_stride;
  int y_stride;
  int x_stride;
  /// Of a term's mask, only `kPastLastChannel` counts.
  std::array<Place, kMostTerms> terms;
};

/// The filter whose sums the matrix units are to leave in `column`.
FKQ_DEVICE int filter_in_column(int column, const Divisor& run) {
  constexpr int kQuad = 4;
  const int first = run.divide(column / kQuad) * run.value * kQuad;
  const int rest = column - first;
  return first + rest % 8 / 2 * run.value + rest / 8 * 2 + rest % 2;
}

template <class T>
__global__ void __launch_bounds__(kPackingThreads) pack_weights(const __grid_constant__ Packing p) {
  p.prefetch.start();
  admit_next_kernel();
  int number = static_cast<int>(blockIdx.x) * kPackingThreads + thread_number();
  const bool exists = number < p.count;
  int column = number % kPackedTogether;
  number /= kPackedTogether;
  const int x = p.tap_columns.take(number);
  const int y = p.tap_rows.take(number);
  const int z = p.depth_taps.take(number);
  const int chunk = p.chunks.take(number);
  const int block = p.channel_blocks.take(number);
  column += p.filter_pairs.take(number) * kPackedTogether;
  const int tile_filters = p.filter_pairs.value * kPackedTogether;
  const int k_tile = (number * p.depth_taps.value + z) * p.channel_blocks.value + block;
  const int tap = (k_tile * p.tap_rows.value + y) * p.tap_columns.value + x;
  const int filter = p.filter_tiles.take(number) * tile_filters + filter_in_column(column, p.run);
  await_inputs();
  if (!exists) return;

  unsigned values[kChunkValues<T>] = {};
  if (filter < p.filters) {
    const T* const from = advanced(static_cast<const T*>(p.weights), (number * p.filters + filter) * p.filter_stride +
                                                                         block * p.block_stride + z * p.z_stride +
                                                                         y * p.y_stride + x * p.x_stride);
    const unsigned tail = block + 1 == p.channel_blocks.value ? kPastLastChannel : 0;
    FKQ_UNROLL
    for (int i = 0; i < kChunkValues<T>; ++i) {
      const Place term = p.terms[chunk * kChunkValues<T> + i];
      values[i] = load_unless<sizeof(T)>(advanced(from, static_cast<int>(term.offset)), term.mask & tail);
    }
  }
  p.packed[(tap * p.chunks.value + chunk) * tile_filters + column] = as_chunk<T>(values);
}

}  // namespace fkq::cuda::halo
