// What the host and the kernels agree on.
#pragma once

#include <fkq/plugin.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

namespace int8_weights {

/// Sizes of one `mma`, in the output's terms. The weights are its left operand, so that few rows waste little.
constexpr int kFragmentRows = 8;
constexpr int kFragmentColumns = 16;
/// The terms of each sum that a warp takes at a time: four lanes read 16 weights each.
constexpr int kWarpDepth = 64;
constexpr int kChunkBytes = 16;
constexpr int kMostStages = 6;
/// The first compute capability with clusters, and with launches that overlap.
constexpr int kHopper = 90;

constexpr int ceil_div(int value, int divisor) { return (value + divisor - 1) / divisor; }

/// A block computes `rows` by `columns` outputs, in steps of `depth` terms. Its warps share out columns and terms.
struct Tiling {
  int rows;
  int columns;
  int depth;
  int warp_columns;

  [[nodiscard]] constexpr int slices() const { return depth / kWarpDepth; }
  [[nodiscard]] constexpr int threads() const { return 32 * slices() * columns / warp_columns; }
  /// On a multiprocessor. The second may be the next launch's; the tallest tilings need its registers.
  [[nodiscard]] constexpr int least_blocks() const { return rows < 64 ? 2 : 1; }
  /// Padded, so that a fragment's sums fall into different banks.
  [[nodiscard]] constexpr int sums_pitch() const { return columns + 4; }
  /// The terms that each block takes, if `split` of them share `k`.
  [[nodiscard]] constexpr int share(int k, int split) const { return ceil_div(k, split * depth) * depth; }
  [[nodiscard]] constexpr int stage_bytes(int m) const { return depth * (columns + 2 * std::min(m, rows)); }
  [[nodiscard]] constexpr int shared_bytes(int m, int stages) const {
    return std::max(stages * stage_bytes(m), slices() * rows * sums_pitch() * int{sizeof(float)});
  }
};

/// Shortest first.
constexpr std::array kTilings = {
    Tiling{8, 16, 512, 16},  Tiling{8, 32, 256, 32},  Tiling{8, 32, 512, 32},   Tiling{8, 48, 512, 48},
    Tiling{16, 32, 256, 32}, Tiling{16, 32, 512, 32}, Tiling{16, 48, 512, 48},  Tiling{16, 64, 256, 64},
    Tiling{32, 32, 256, 32}, Tiling{32, 32, 512, 32}, Tiling{32, 128, 128, 32}, Tiling{64, 32, 256, 32},
    Tiling{64, 64, 256, 32}, Tiling{64, 64, 128, 32},
};

/// A scale or a bias, of any float type. `data` is null if the problem has none.
struct Vector {
  const void* data;
  std::int64_t stride;
  int dtype;
};

struct Product {
  const std::byte* activations;
  const std::byte* weights;
  void* out;
  /// From one row of activations, or one column of weights, to the next.
  std::int64_t activations_pitch_bytes;
  std::int64_t weights_pitch_bytes;
  std::int64_t out_pitch;
  Vector row_scales;
  Vector column_scales;
  Vector bias;
  float alpha;
  int out_dtype;
  int m;
  int n;
  int k;
  /// The blocks of a cluster, along the grid's z, take this many terms each: a multiple of the tiling's depth.
  int share;
  int stages;
  /// How much of each column of weights a block fetches into L2 while the kernel ahead is ending.
  int early_bytes;
};

/// Whether the device, and this build's code for it, can launch clusters and start while the kernel ahead is ending.
bool has_clusters_and_overlap(int compute_capability);

/// The kernel for `kTilings[tiling]` and activations of `dtype`. Its one parameter is a `Product`.
const void* kernel_for(int dtype, std::size_t tiling);

}  // namespace int8_weights
