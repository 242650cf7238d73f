// The mma kernel multiplies filters [f, terms] by pixels [p, terms] on the matrix units, and fuses the epilogue.
// A convolution's pixels are its windows, read in place. A GEMM is a convolution with one row and one tap.
#pragma once

#include "kernels/cuda/own/windows.cuh"

namespace fkq::cuda {

/// Terms per round of the main loop.
inline constexpr int kRoundTerms = 64;
/// Rows in shared memory are one chunk longer than their data, so that eight of them cover all banks.
inline constexpr int kRowPadding = 8;
inline constexpr int kMostClusterBlocks = 8;

/// How the pixels reach shared memory.
enum class Feed : std::uint8_t {
  /// Terms are contiguous: channels last, or a GEMM factor that runs along k.
  terms,
  /// Pixels are contiguous and there is one tap: channels first, or a factor that runs across k.
  pixels,
  /// Anything else, value by value through registers.
  gather,
};

struct TileShape {
  int filters;
  int pixels;
  int filter_warps;
  int pixel_warps;

  [[nodiscard]] constexpr int threads() const { return 32 * filter_warps * pixel_warps; }
  /// Rounds of loads in flight, plus the one being multiplied.
  [[nodiscard]] constexpr int stages() const { return filters + pixels <= 96 ? 6 : (filters + pixels <= 192 ? 4 : 3); }
  [[nodiscard]] constexpr int filter_values() const { return filters * (kRoundTerms + kRowPadding); }
  [[nodiscard]] constexpr int pixel_values(Feed feed) const {
    return feed == Feed::pixels ? kRoundTerms * (pixels + kRowPadding) : pixels * (kRoundTerms + kRowPadding);
  }
  /// Gathered pixels wait in registers, so they need only two buffers.
  [[nodiscard]] constexpr int pixel_stages(Feed feed) const { return feed == Feed::gather ? 2 : stages(); }
  /// Floats in which the sums wait for the epilogue, whichever way round they lie.
  [[nodiscard]] constexpr int sum_values() const { return std::max(filters * (pixels + 8), pixels * (filters + 4)); }
};

inline constexpr std::array<TileShape, 9> kTileShapes = {{{16, 64, 1, 4},
                                                          {32, 32, 2, 2},
                                                          {32, 64, 1, 4},
                                                          {32, 128, 1, 8},
                                                          {64, 32, 2, 2},
                                                          {64, 64, 2, 2},
                                                          {64, 128, 2, 4},
                                                          {128, 64, 4, 2},
                                                          {128, 128, 2, 4}}};

/// Floats at the start of shared memory that hold a tile's bias.
inline constexpr int kBiasValues = 128;

struct MmaParameters {
  const void* filters;
  const void* pixels;
  const void* addend;
  const void* bias;
  void* out;
  /// If set, blocks write bare sums here as [split, batch, filter, pixel], and a second kernel finishes.
  float* partials;
  Epilogue epilogue;
  Prefetch prefetch;
  Windows windows;

  int filter_count;
  int filter_stride;
  int filter_term_stride;
  /// Rows of filters can be copied 16 bytes at a time.
  bool filters_aligned;
  /// `Feed::pixels`: how many can be copied at a time.
  int pixels_per_copy;

  /// From one group or matrix to the next.
  int batches;
  int filter_batch_stride;
  int pixel_batch_stride;
  int out_batch_stride;
  int bias_batch_stride;

  /// The output runs along pixels, plane by plane, or else along filters.
  bool out_runs_along_pixels;
  Divisor plane;
  int out_image_stride;
  /// From one run to the next.
  int out_pitch;
  /// Outputs per store: 8, 2 or 1.
  int out_width;
  bool bias_follows_pixels;
  bool bias_is_fp32;

  /// Blocks that follow each other share their pixels, unless there are more filters than pixels.
  bool filters_vary_fastest;
  Divisor fast_tiles;
  /// The terms are shared among this many blocks, each taking `rounds` rounds.
  int splits;
  int rounds;
  /// Shared memory, in bytes from its start.
  int filters_at;
  int pixels_at;
};

using MmaEntry = void (*)(MmaParameters);

/// One translation unit for each type, so that they compile side by side.
template <class T>
MmaEntry mma_entry(std::size_t tile, Feed feed);
template <class T>
MmaEntry mma_finish_entry();
inline constexpr int kFinishThreads = 128;

}  // namespace fkq::cuda
