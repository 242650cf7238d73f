// The mma kernel multiplies pixels [p, terms] by filters [f, terms] on the matrix units, and fuses the epilogue.
// A convolution's pixels are its windows, read in place. A GEMM is a convolution with one row and one tap.
#pragma once

#include "kernels/cuda/common/windows.cuh"

namespace fkq::cuda {

/// Two groups of four warps. They share a tile's pixels if it has 128, and its filters if it has 64.
inline constexpr int kMmaThreads = 256;
inline constexpr int kMmaWarps = kMmaThreads / 32;
/// Terms per round of the main loop: a row of a tile in shared memory.
inline constexpr int kRoundTerms = 64;
inline constexpr int kMostStages = 6;
inline constexpr int kMostClusterBlocks = 8;
/// Lines of finished outputs are a chunk longer than their data, so that eight of them cover all banks.
inline constexpr int kLinePadding = 8;

/// Which instructions the kernel uses.
enum class Path : std::uint8_t {
  /// `mma.sync`, which every GPU from compute capability 8.0 on has.
  portable,
  /// `wgmma`, `stmatrix` and clusters.
  hopper,
};

/// How the pixels reach shared memory.
enum class Feed : std::uint8_t {
  /// They are the rows of a matrix: one tap with channels last, or a GEMM factor that runs along k.
  rows,
  /// Each tap's channels are contiguous.
  taps,
  /// They are the columns of a matrix: one tap with channels first, or a factor that runs across k.
  columns,
  /// Anything else, value by value through registers.
  gather,
};

struct TileShape {
  int pixels;
  int filters;

  /// How many filters one group of warps multiplies.
  [[nodiscard]] constexpr int group_filters() const { return pixels == 64 ? filters / 2 : filters; }
  /// How many blocks a multiprocessor has registers for.
  [[nodiscard]] constexpr int most_blocks(Feed feed) const {
    const int registers = 44 + group_filters() / 2 + (feed == Feed::gather ? pixels / 4 : 0);
    return std::clamp(256 / registers, 1, 4);
  }
};

inline constexpr std::array<TileShape, 8> kTileShapes = {
    {{64, 32}, {64, 64}, {64, 128}, {128, 16}, {128, 32}, {128, 64}, {128, 128}, {128, 256}}};

struct MmaParameters {
  const void* filters;
  const void* pixels;
  const void* addend;
  void* out;
  /// If set, blocks leave their bare sums here, and a second kernel finishes.
  float4* partials;
  Bias bias;
  Scale scale;
  Epilogue epilogue;
  Prefetch prefetch;
  Windows windows;

  int filter_count;
  int filter_stride;
  int filter_term_stride;
  /// Rows of filters can be copied 16 bytes at a time.
  bool filters_aligned;
  /// `Feed::rows`: from one pixel to the next. `Feed::columns`: how many pixels can be copied at a time.
  int pixel_stride;
  int pixels_per_copy;

  /// From one group or matrix to the next.
  int batches;
  int filter_batch_stride;
  int pixel_batch_stride;
  int out_batch_stride;
  int bias_batch_stride;
  int scale_batch_stride;

  /// The output runs along pixels, plane by plane, or else along filters.
  bool out_runs_along_pixels;
  Divisor plane;
  int out_image_stride;
  /// From one run to the next.
  int out_pitch;
  /// Outputs per store.
  int out_width;

  TileShape tile;
  /// A block keeps one tile of filters, and takes every `lanes`th tile of pixels.
  Divisor filter_tiles;
  Divisor lanes;
  int pixel_tiles;
  /// The terms are shared among this many blocks, each taking `rounds` rounds. Each then has one tile.
  Divisor splits;
  int rounds;
  /// The sums meet in fp32, a patch at a time: where blocks share the terms, or an addend must join before rounding.
  bool finishes_in_patches;
  /// Rounds of loads in flight, plus the one being multiplied.
  int stages;
  /// All the block's filters fit in shared memory, so they are loaded once.
  bool filters_stay;
  bool has_scale;

  /// Shared memory, in bytes from its start, where the filters are. Outputs may reuse that start.
  int pixels_at;
  int outputs_at;
  int bias_at;
  int scale_at;
  int table_at;

  /// Gathered pixels then have one buffer, which the outputs reuse. That takes a barrier more, and far less memory.
  [[nodiscard]] constexpr bool shares_pixel_buffer() const { return outputs_at == pixels_at; }
};

using MmaEntry = void (*)(MmaParameters);

/// One translation unit for each type and path, so that they compile side by side.
template <class T, Path kPath>
MmaEntry mma_entry(std::size_t tile, Feed feed);
template <class T>
MmaEntry mma_finish_entry();

}  // namespace fkq::cuda
