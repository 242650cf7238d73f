// The tma kernel multiplies matrices on Hopper's matrix units, and the copy engine loads their tiles.
//
// One factor may be the windows of an image with its channels last. A k-tile is 128 bytes of k.
// A GEMM may have groups of rows. fp8 factors have scales by block, and give bf16.
#pragma once

#include "kernels/cuda/common/patches.cuh"
#include "kernels/cuda/common/pipeline.cuh"
#include "kernels/cuda/tma/scattering.cuh"
#include "kernels/cuda/tma/schedule.cuh"
#include "kernels/cuda/tma/tensor_map.h"

namespace fkq::cuda::tma {

/// How the operands lie in memory. Each has kernels of its own.
enum class Form : std::uint8_t {
  /// Both factors run along k, and the output's rows are contiguous.
  along_k,
  /// The same, but the right factor runs along the columns, as it does in the later forms.
  along_columns,
  /// The output is a `Scattering` in which runs of columns are contiguous.
  scattered_channels_last,
  /// The output is a `Scattering` in which pairs of columns are contiguous, and the left factor runs along the rows.
  scattered_channels_first,
};

constexpr bool scatters(Form form) {
  return form == Form::scattered_channels_last || form == Form::scattered_channels_first;
}

/// A factor that does not run along k lies in a stage as panels this wide, each with a row for each term.
inline constexpr int kPanelColumns = 64;
inline constexpr int kPanelBytes = kPanelColumns * kRowBytes;

inline constexpr int kMostWarpPatches = 4;
/// A lane has sums in two of a warp's rows in each block.
inline constexpr int kHalves = kWarpRows / kFragmentRows;
/// Neighbouring outputs that a thread stores together in the forms that scatter.
inline constexpr int kRun = 8;
inline constexpr int kPair = 2;

/// One consumer's.
struct TileShape {
  /// Of `kStepRows` rows each.
  int blocks;
  int columns;

  [[nodiscard]] constexpr int rows() const { return blocks * kStepRows; }
  [[nodiscard]] constexpr int sums() const { return blocks * columns / 2; }
  /// Bias and scale follow either the rows or the columns.
  [[nodiscard]] constexpr int affines() const { return std::max(rows(), columns); }
};

inline constexpr std::array<TileShape, 8> kTileShapes = {
    {{1, 64}, {2, 64}, {1, 128}, {2, 128}, {3, 128}, {1, 192}, {2, 192}, {1, 256}}};

/// Whether that kernel is compiled.
constexpr bool has_kernel(const TileShape& tile, int value_bytes, Form form) {
  // fp8 needs registers for a stage's own sums as well.
  constexpr int kMostFp8Sums = 96;
  if (value_bytes == 1) return tile.sums() <= kMostFp8Sums;
  // Such products mostly wait for their stores, so a few tiles serve as well as all.
  constexpr int kScatteredColumns = 128;
  return !scatters(form) || (tile.columns % kScatteredColumns == 0 && tile.rows() <= kScatteredColumns);
}

template <class T>
inline constexpr bool kIsFp8 = sizeof(T) == 1;
template <class T>
using OutputOf = std::conditional_t<kIsFp8<T>, __nv_bfloat16, T>;

/// One factor's. A line is a row of the left factor, or a block of the right one's columns.
struct BlockScales {
  [[nodiscard]] FKQ_DEVICE const float* at(int batch, int line, int k_block) const {
    return advanced(data, batch * batch_stride + line * line_stride + k_block * k_stride);
  }

  const float* data;
  int batch_stride;
  int line_stride;
  int k_stride;
};

/// Along x, y and z.
struct WindowAxis {
  Divisor out_size;
  int taps;
  int step;
  int dilation;
  int padding;
};

struct Parameters {
  /// Such rows get no product and no bias.
  [[nodiscard]] FKQ_DEVICE bool is_past_groups(const Tile& tile) const { return tile.batch == batches; }

  /// A GEMM's has the axes k, rows and batches, or else rows, k and batches. A convolution's factors have those of
  /// `BoxedTensor::walk_windows`, and k, taps and filters.
  CUtensorMap left;
  /// A GEMM's has the axes k, batches and columns, or else columns, k and batches.
  CUtensorMap right;
  Prefetch prefetch;
  Destination destination;
  Schedule schedule;

  /// 0 if both factors are matrices. Otherwise the batches are the groups.
  int spatial_axes;
  /// The filters are the rows and the pixels the columns, for an output with its channels first.
  bool has_windows_on_right;
  std::array<WindowAxis, kSpatialRank> windows;
  /// How far each batch moves a factor's coordinate: its batch, channel or filter.
  int left_batch_step;
  int right_batch_step;
  /// For each tap.
  int inner_tiles;
  int k_tiles;

  BlockScales left_scales;
  BlockScales right_scales;
  Divisor block_columns;
  Divisor k_tiles_per_block;

  /// Or groups of rows.
  int batches;
  int rows;
  int columns;
  int row_stride;
  int batch_stride;
  /// A row is contiguous for this many columns, and goes on in the next image.
  Divisor image_columns;
  int image_stride;
  /// In the forms that have one, it takes the place of the strides of rows and images.
  Scattering scattering;
  /// See `longest_run_bytes`.
  int run_bytes;
  bool affine_follows_rows;
  int bias_batch_stride;
  int scale_batch_stride;

  /// Each consumer has tiles of its own, and stores one while the other multiplies. Otherwise they halve each tile.
  bool takes_turns;
  int stages;
  /// Shared memory. A stage holds the left factor's tile, and then the right's.
  int left_bytes;
  int stage_bytes;
  int affine_at;
  int places_at;
  int patches_at;
  /// A power of two. With several, the addends of the next are on their way while one is stored.
  int warp_patches;
  int scales_at;
  int scale_bytes;
  int stages_at;
};

FKQ_DEVICE unsigned stage_address(const Parameters& p, int stage) {
  return shared_address(shared_memory()) + p.stages_at + stage * p.stage_bytes;
}

}  // namespace fkq::cuda::tma
