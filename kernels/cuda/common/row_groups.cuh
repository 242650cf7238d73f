// Cuts a GEMM's groups of rows into tiles. The offsets are data, so only the device knows where the tiles lie.
#pragma once

#include "kernels/cuda/common/common.cuh"
#include "kernels/cuda/common/wgmma.cuh"

namespace fkq::cuda {

struct GroupTile {
  /// `RowGroups::count` for the rows past the last group.
  int group = 0;
  int first_row = 0;
  /// 0 for a number past the last tile's.
  int rows = 0;
  /// Of the output.
  int first_column = 0;
};

/// Gives each lane the result for itself and the lanes before it.
template <class Combine>
FKQ_DEVICE int scan(int value, Combine combine) {
  FKQ_UNROLL
  for (int distance = 1; distance < kWarpLanes; distance *= 2) {
    const int earlier = __shfl_up_sync(~0U, value, distance);
    if (thread_number() % kWarpLanes >= distance) value = combine(value, earlier);
  }
  return value;
}

struct RowGroups {
  RowGroups() = default;
  explicit RowGroups(const Problem& gemm, const Arguments& arguments = {})
      : offsets(gemm.has(kOffsets) ? static_cast<const int*>(arguments.inputs[kOffsets]) : nullptr),
        count(gemm.has(kOffsets) ? static_cast<int>(gemm.b().size(0)) : 1),
        rows(static_cast<int>(gemm.out.size(-2))) {}

  /// A whole warp calls it. Tiles are numbered through the groups in order, and in each down the rows first, so that
  /// weights are read from memory once. Offsets that fall or overrun are clamped, so every row is in exactly one tile.
  [[nodiscard]] FKQ_DEVICE GroupTile find_tile(int number, int tile_rows, int tile_columns, int tiles_across) const {
    constexpr int kLastLane = kWarpLanes - 1;
    const int lane = thread_number() % kWarpLanes;
    int rows_before = 0;
#pragma unroll 1
    for (int first_group = 0; first_group <= count; first_group += kWarpLanes) {
      const int group = first_group + lane;
      const int given = offsets != nullptr && group < count ? offsets[group] : rows;
      const int end = scan(min(max(given, rows_before), rows), [](int one, int other) { return max(one, other); });
      const int earlier_end = __shfl_up_sync(~0U, end, 1);
      const int start = lane == 0 ? rows_before : earlier_end;
      const int tiles = ceil_div(end - start, tile_rows) * tiles_across;
      const int tiles_through = scan(tiles, [](int one, int other) { return one + other; });
      if (const unsigned reached = __ballot_sync(~0U, number < tiles_through); reached != 0) {
        const int owner = __ffs(static_cast<int>(reached)) - 1;
        const int in_group = number - __shfl_sync(~0U, tiles_through - tiles, owner);
        const int group_start = __shfl_sync(~0U, start, owner);
        const int group_end = __shfl_sync(~0U, end, owner);
        const int tiles_down = ceil_div(group_end - group_start, tile_rows);
        const int first_row = group_start + in_group % tiles_down * tile_rows;
        return {first_group + owner, first_row, min(group_end - first_row, tile_rows),
                in_group / tiles_down * tile_columns};
      }
      number -= __shfl_sync(~0U, tiles_through, kLastLane);
      rows_before = __shfl_sync(~0U, end, kLastLane);
    }
    return {};
  }

  /// Null for one group of all the rows.
  const int* offsets = nullptr;
  int count = 1;
  int rows = 0;
};

/// For any offsets: each group, and the rows after the last, may end in a tile that is not full.
inline int most_tiles_down(const Problem& gemm, int tile_rows) {
  const std::int64_t rows = gemm.out.size(-2);
  const std::int64_t groups = gemm.has(kOffsets) ? gemm.b().size(0) : 0;
  return static_cast<int>(std::min(ceil_div<std::int64_t>(rows, tile_rows) + groups, rows));
}

/// For groups of uneven sizes, whose last tiles are half full.
inline double usual_tiles_down(const Problem& gemm, int tile_rows) {
  const auto rows = static_cast<double>(gemm.out.size(-2));
  if (!gemm.has(kOffsets)) return std::ceil(rows / tile_rows);
  const double groups = std::min(rows, static_cast<double>(gemm.b().size(0)));
  return std::max(groups, rows / tile_rows + groups / 2);
}

}  // namespace fkq::cuda
