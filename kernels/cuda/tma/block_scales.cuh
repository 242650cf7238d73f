// The scales by block of fp8 factors. One warp of the producer brings each stage's, and the consumers apply them.
#pragma once

#include "kernels/cuda/tma/parameters.cuh"

namespace fkq::cuda::tma {

/// A stage has a scale for each row of the block's tile, and then one for each panel of its columns.
FKQ_DEVICE float* scales_of_stage(const Parameters& p, int stage) {
  return reinterpret_cast<float*>(shared_memory() + p.scales_at + stage * p.scale_bytes);
}

template <int kColumns>
FKQ_DEVICE void produce_scales(const Parameters& p) {
  const int lane = thread_number() % kWarpLanes;
  const BlockScales& left = p.left_scales;
  const BlockScales& right = p.right_scales;
  Ring ring;
  await_inputs();
  const int tiles = p.schedule.count();
#pragma unroll 1
  for (int number = static_cast<int>(blockIdx.x); number < tiles; number += static_cast<int>(gridDim.x)) {
    const Tile tile = p.schedule.tile(number);
    const unsigned lacks_product = p.is_past_groups(tile);
    const int batch = p.is_past_groups(tile) ? 0 : tile.batch;
    const int column_block = p.block_columns.divide(std::min(tile.column + lane * kPanelColumns, p.columns - 1));
#pragma unroll 1
    for (int k_tile = 0; k_tile < p.k_tiles; ++k_tile) {
      const int k_block = p.k_tiles_per_block.divide(k_tile);
      float* const scales = scales_of_stage(p, ring.stage());
      ring.await_empty();
#pragma unroll 1
      for (int line = lane; line < p.schedule.rows; line += kWarpLanes) {
        const float* const from = left.at(batch, std::min(tile.row + line, tile.end_row - 1), k_block);
        copy_async<sizeof(float)>(shared_address(scales + line), from, lacks_product);
      }
      if (lane < kColumns / kPanelColumns) {
        const float* const from = right.at(batch, column_block, k_block);
        copy_async<sizeof(float)>(shared_address(scales + p.schedule.rows + lane), from, lacks_product);
      }
      ring.full().arrive_after_copies();
      ring.advance(p.stages);
    }
  }
  commit_copies();
  await_copies<0>(0);
}

/// One thread's scales for one stage. It reads them all before the stage is given back.
template <TileShape kTile>
class StageScales {
 public:
  /// The consumer's tile starts at that row of the block's.
  FKQ_DEVICE StageScales(const Parameters& p, int stage, int first_row) {
    const float* const scales = scales_of_stage(p, stage);
    const int thread = thread_number() % kWarpgroupThreads;
    const int row = first_row + thread / kWarpLanes * kHalves * kFragmentRows + thread % kWarpLanes / 4;
    FKQ_UNROLL
    for (int half = 0; half < kTile.blocks * kHalves; ++half) {
      const float of_row = scales[row + half / kHalves * kStepRows + half % kHalves * kFragmentRows];
      FKQ_UNROLL
      for (int panel = 0; panel < kPanels; ++panel) factors_[half][panel] = of_row * scales[p.schedule.rows + panel];
    }
  }

  FKQ_DEVICE void add(const float (&partial)[kTile.sums()], float (&sums)[kTile.sums()]) const {
    constexpr int kBlockSums = kTile.columns / 2;
    FKQ_UNROLL
    for (int i = 0; i < kTile.sums(); ++i) {
      const int half = i / kBlockSums * kHalves + i / 2 % kHalves;
      sums[i] += factors_[half][i % kBlockSums / (kPanelColumns / 2)] * partial[i];
    }
  }

 private:
  static constexpr int kPanels = kTile.columns / kPanelColumns;

  float factors_[kTile.blocks * kHalves][kPanels];
};

}  // namespace fkq::cuda::tma
