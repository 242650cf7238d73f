// The order in which the tma kernel's blocks take their tiles.
#pragma once

#include "kernels/cuda/common/row_groups.cuh"

namespace fkq::cuda::tma {

struct alignas(16) Tile {
  /// Or the group of rows.
  int batch;
  int row;
  int column;
  /// The rows from here on do not exist, or are another group's.
  int end_row;
};

/// With offsets, a small kernel first writes all tiles to the workspace. They follow this header.
struct alignas(Tile) TileList {
  [[nodiscard]] FKQ_DEVICE Tile& operator[](int number) { return reinterpret_cast<Tile*>(this + 1)[number]; }

  int count;
};

/// Numbers the tiles of all batches so that those in work at one time share their factors in the cache.
struct Schedule {
  /// Both may be called only after `await_inputs`.
  [[nodiscard]] FKQ_DEVICE int count() const { return list != nullptr ? list->count : most_tiles; }

  /// The blocks of a cluster get the same number, and tiles one below the other.
  [[nodiscard]] FKQ_DEVICE Tile tile(int number) const {
    Tile tile = list != nullptr ? (*list)[number] : tile_in_bands(number);
    tile.row += static_cast<int>(blockIdx.z) * rows;
    return tile;
  }

  [[nodiscard]] FKQ_DEVICE Tile tile_in_bands(int number) const {
    int band = per_batch.take(number);
    const int place = per_band.take(band);
    const int height = std::min(band_height, tiles_down - band * band_height);
    const int down = band * band_height + place % height;
    return {number, down * cluster * rows, place / height * columns, all_rows};
  }

  /// These count a cluster's tiles as one.
  int most_tiles;
  int tiles_down;
  int tiles_across;
  Divisor per_batch;
  /// Within a band, tiles are numbered downwards first.
  Divisor per_band;
  int band_height;
  /// Its blocks each load a part of the right factor's tile for all of them.
  int cluster;
  /// Of a block's tile.
  int rows;
  int columns;
  int all_rows;
  /// Null without offsets.
  TileList* list;
};

struct Listing {
  static constexpr int kWarps = 8;

  Schedule schedule;
  RowGroups groups;
};

/// A warp finds one tile.
static __global__ void __launch_bounds__(Listing::kWarps* kWarpLanes) list_tiles(const __grid_constant__ Listing p) {
  const Schedule& schedule = p.schedule;
  const int number = static_cast<int>(blockIdx.x) * Listing::kWarps + thread_number() / kWarpLanes;
  const auto find = [&](int wanted) {
    return p.groups.find_tile(wanted, schedule.cluster * schedule.rows, schedule.columns, schedule.tiles_across);
  };
  await_inputs();
  admit_next_kernel();
  const GroupTile tile = find(number);
  const bool is_last = find(number + 1).rows == 0;
  if (tile.rows == 0 || thread_number() % kWarpLanes != 0) return;
  (*schedule.list)[number] = {tile.group, tile.first_row, tile.first_column, tile.first_row + tile.rows};
  if (is_last) schedule.list->count = number + 1;
}

}  // namespace fkq::cuda::tma
