// The experts kernel: a block computes one tile of one group, and all its threads both load and multiply.
#pragma once

#include "kernels/cuda/common/instances.h"
#include "kernels/cuda/experts/epilogue.cuh"
#include "kernels/cuda/experts/loader.cuh"
#include "kernels/cuda/experts/tiling.cuh"

namespace fkq::cuda::experts {

/// fp8 sums lose bits within the matrix units, so each stage's join the total in fp32, times their scales.
template <TileShape kTile, int kSums>
FKQ_DEVICE void add_scaled(const float* scales, int warp, const float (&partial)[kSums], float (&sums)[kSums]) {
  static_assert(kTile.blocks == 1);
  FKQ_UNROLL
  for (int sum = 0; sum < kSums; ++sum)
    sums[sum] += scales[line_of_sum<kTile>(warp, 0, sum)] * scales[kTile.columns() + row_of_sum(sum)] * partial[sum];
}

template <class T, TileShape kTile, int kSums>
FKQ_DEVICE void sum_tile(const Parameters& p, const GroupTile& tile, int warp, float (&sums)[kSums]) {
  constexpr bool kIsFp8 = sizeof(T) == 1;
  const int k_tiles = ceil_div(p.depth_bytes, kRowBytes);
  FactorLoader<kTile> factors(p, tile);
  const std::conditional_t<kIsFp8, ScaleLoader<kTile>, NoScales> scales(p, tile);
  const auto load = [&](int stage, int k_tile) {
    if (k_tile < k_tiles) {
      factors.start(stage);
      scales.start(stage, k_tile);
    }
    commit_copies();
  };
  const int ahead = p.stages - 1;
#pragma unroll 1
  for (int stage = 0; stage < ahead; ++stage) load(stage, stage);

  int stage = 0;
  int spent_stage = ahead;
#pragma unroll 1
  for (int k_tile = 0; k_tile < k_tiles; ++k_tile) {
    await_copies<kMostStages - 2>(ahead - 1);
    if constexpr (!kTile.is_portable) publish_tiles();
    __syncthreads();
    const auto refill = [&] { load(spent_stage, k_tile + ahead); };
    if constexpr (kIsFp8) {
      float partial[kSums] = {};
      multiply<T, kTile>(stage_at<kTile>(stage), warp, false, partial, refill);
      add_scaled<kTile>(scales_at<kTile>(p, stage), warp, partial, sums);
    } else {
      multiply<T, kTile>(stage_at<kTile>(stage), warp, true, sums, refill);
    }
    spent_stage = stage;
    stage = stage == ahead ? 0 : stage + 1;
  }
}

template <class T, std::size_t kTileNumber>
__global__ void __launch_bounds__(kTileShapes[kTileNumber].threads(), kTileShapes[kTileNumber].most_resident(sizeof(T)))
    multiply_groups(const __grid_constant__ Parameters p) {
  constexpr TileShape kTile = kTileShapes[kTileNumber];
  // `find_tile` reads a warp's worth of offsets at a time.
  if (const int group = thread_number() * kWarpLanes; p.groups.offsets != nullptr && group < p.groups.count)
    prefetch_line(p.groups.offsets + group);
  await_inputs();
  const GroupTile tile =
      p.groups.find_tile(static_cast<int>(blockIdx.x), kTile.rows, p.width_of(kTile), p.column_tiles);
  if (tile.rows == 0) return;
  const int warp = warp_number();
  float sums[kTile.blocks * kTile.sums()] = {};
  if (tile.group < p.groups.count) sum_tile<T, kTile>(p, tile, warp, sums);
  admit_next_kernel();
  finish_tile<kTile>(p, tile, warp, sums);
}

using Entry = void (*)(Parameters);

/// Null for a tile that the type does not have.
template <class T>
Entry entry_for(std::size_t tile_number) {
  return instance<kTileShapes.size()>(tile_number, [](auto row) -> Entry {
    if constexpr (suits_type(kTileShapes[row()], sizeof(T))) return multiply_groups<T, row()>;
    return nullptr;
  });
}

}  // namespace fkq::cuda::experts
