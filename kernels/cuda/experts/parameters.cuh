// What the experts kernel is given. Rows and columns are those of the problem: tokens, and features of the weights.
#pragma once

#include "kernels/cuda/common/chunk.cuh"
#include "kernels/cuda/common/pipeline.cuh"
#include "kernels/cuda/common/row_groups.cuh"

namespace fkq::cuda::experts {

/// The weights are the matrix units' first factor, since only the second can be as narrow as a few tokens.
struct TileShape {
  int warpgroups;
  /// For each warpgroup, of 64 columns.
  int blocks;
  int rows;
  /// It multiplies with `mma.sync`, and not with Hopper's `wgmma`.
  bool is_portable;

  [[nodiscard]] FKQ_PORTABLE constexpr int threads() const { return warpgroups * kWarpgroupThreads; }
  [[nodiscard]] FKQ_PORTABLE constexpr int columns() const { return warpgroups * blocks * kStepRows; }
  /// In each thread, for one block.
  [[nodiscard]] FKQ_PORTABLE constexpr int sums() const { return rows * kStepRows / kWarpgroupThreads; }
  /// How many blocks a multiprocessor has registers for. fp8 needs as many again for a stage's own sums.
  [[nodiscard]] FKQ_PORTABLE constexpr int most_resident(int value_bytes) const {
    constexpr int kManySums = 128;
    if (warpgroups == 1) return 3;
    return blocks * sums() * (value_bytes == 1 ? 2 : 1) >= kManySums ? 1 : 2;
  }
  /// A stage holds 128 bytes of each column of the weights, and then of each row.
  [[nodiscard]] FKQ_PORTABLE constexpr int lines() const { return columns() + rows; }
  /// Between the rows of the finished sums in shared memory. The gap spreads a warp's stores over all banks.
  [[nodiscard]] FKQ_PORTABLE constexpr int sums_pitch() const { return columns() + 4; }
};

/// Values of any type. A stride is 0 where they are broadcast.
struct Strided {
  /// Null for an operand that the problem lacks.
  const void* data = nullptr;
  DType dtype = DType::fp32;
  std::int64_t group_stride = 0;
  std::int64_t row_stride = 0;
  int column_stride = 0;

  [[nodiscard]] FKQ_DEVICE std::int64_t offset(int group, int row, int column) const {
    return group * group_stride + row * row_stride + std::int64_t{column} * column_stride;
  }
};

struct Parameters {
  /// Both run along k. Pitches are in bytes.
  const std::byte* tokens;
  const std::byte* weights;
  unsigned token_pitch;
  unsigned weight_pitch;
  std::int64_t group_pitch;
  int depth_bytes;

  RowGroups groups;
  /// Of the output. With a gate, the product has twice as many.
  int columns;
  bool has_gate;
  int column_tiles;
  int stages;

  /// Those that go by block, in fp32.
  Strided token_scales;
  Strided weight_scales;
  Divisor block_columns;
  Divisor stages_per_block;

  Strided row_scales;
  Strided column_scales;
  Strided addend;
  Strided bias;
  Epilogue epilogue;
  void* out;
  DType out_dtype;
  std::int64_t out_pitch;

  /// The output's columns in a tile. With a gate, the tile's first half is what gates its second.
  [[nodiscard]] FKQ_PORTABLE int width_of(const TileShape& tile) const { return tile.columns() / (has_gate ? 2 : 1); }
};

}  // namespace fkq::cuda::experts
