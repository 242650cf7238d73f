// The tma kernel: two producing threads and two consuming warpgroups, in a block that takes tile after tile.
#pragma once

#include "kernels/cuda/common/instances.h"
#include "kernels/cuda/tma/block_scales.cuh"
#include "kernels/cuda/tma/epilogue.cuh"
#include "kernels/cuda/tma/producer.cuh"

namespace fkq::cuda::tma {

/// The three warpgroups start with 168 each.
inline constexpr int kConsumerRegisters = 232;
inline constexpr int kProducerRegisters = 40;

/// The numbers of meetings. Each consumer has its own of both.
inline constexpr int kOwnMeeting = 1;
inline constexpr int kTurnMeeting = kOwnMeeting + kConsumers;

template <class T, TileShape kTile, Form kForm>
FKQ_DEVICE void start_stage(unsigned left, unsigned right, bool adds, float (&sums)[kTile.sums()]) {
  constexpr bool kLeftIsTransposed = kForm == Form::scattered_channels_first;
  constexpr bool kRightIsTransposed = kForm != Form::along_k;
  constexpr int kTransposedStepBytes = kStepBytes / sizeof(T) * kRowBytes;
  const std::uint64_t rows = tile_at(left);
  const std::uint64_t columns = tile_at(right, kPanelBytes);
  begin_products();
  FKQ_UNROLL
  for (int step = 0; step < kRowBytes / kStepBytes; ++step) {
    const int right_bytes = step * (kRightIsTransposed ? kTransposedStepBytes : kStepBytes);
    FKQ_UNROLL
    for (int block = 0; block < kTile.blocks; ++block) {
      const int left_bytes =
          block * kStepRows * kRowBytes + step * (kLeftIsTransposed ? kTransposedStepBytes : kStepBytes);
      start_product<T, kTile.columns, kLeftIsTransposed, kRightIsTransposed>(
          sums + block * kTile.columns / 2, rows + left_bytes / kChunkBytes, columns + right_bytes / kChunkBytes,
          adds || step > 0);
    }
  }
  commit_products();
}

/// Sums a tile's k-tiles. It calls `let_other_start` once all their products are under way.
template <class T, TileShape kTile, Form kForm, class Signal>
FKQ_DEVICE void sum_tile(const Parameters& p, Ring& ring, int first_row, float (&sums)[kTile.sums()],
                         Signal let_other_start) {
  Barrier last_empty{};
#pragma unroll 1
  for (int k_tile = 0; k_tile < p.k_tiles; ++k_tile) {
    const unsigned stage = stage_address(p, ring.stage());
    ring.await_full();
    start_stage<T, kTile, kForm>(stage + first_row * kRowBytes, stage + p.left_bytes, k_tile > 0, sums);
    await_earlier_products();
    if (k_tile > 0) last_empty.arrive_throughout(p.schedule.cluster);
    last_empty = ring.empty();
    ring.advance(p.stages);
  }
  let_other_start();
  await_products(sums);
  last_empty.arrive_throughout(p.schedule.cluster);
}

/// fp8 sums lose bits within the matrix units, so each stage's join the total in fp32, times their scales.
template <class T, TileShape kTile>
FKQ_DEVICE void sum_scaled_tile(const Parameters& p, Ring& ring, int first_row, float (&sums)[kTile.sums()]) {
  float partial[kTile.sums()];
  FKQ_UNROLL
  for (float& sum : sums) sum = 0;
#pragma unroll 1
  for (int k_tile = 0; k_tile < p.k_tiles; ++k_tile) {
    const unsigned stage = stage_address(p, ring.stage());
    ring.await_full();
    start_stage<T, kTile, Form::along_k>(stage + first_row * kRowBytes, stage + p.left_bytes, false, partial);
    const StageScales<kTile> scales(p, ring.stage(), first_row);
    // Every thread arrives once it has read its scales. Racecheck reports a hazard if one lane arrives for the warp.
    ring.empty().arrive();
    await_products(partial);
    ring.empty().arrive_throughout(p.schedule.cluster);
    scales.add(partial, sums);
    ring.advance(p.stages);
  }
}

template <class T, TileShape kTile, Form kForm>
FKQ_DEVICE void consume(const Parameters& p, int warp) {
  const int consumer = warp / kWarpgroupWarps;
  const int first_row = p.takes_turns ? 0 : consumer * kTile.rows();
  const int blocks = static_cast<int>(gridDim.x);
  const int turn = p.takes_turns ? consumer : 0;
  const int step = p.takes_turns ? kConsumers * blocks : blocks;
  Ring ring;
  ring.skip(turn * p.k_tiles, p.stages);
  // A tile's first products overwrite them, but CUDA 12.8 serialises products whose sums start undefined.
  float sums[kTile.sums()] = {};
  await_inputs();
  const int tiles = p.schedule.count();
#pragma unroll 1
  for (int number = static_cast<int>(blockIdx.x) + turn * blocks, parity = 0; number < tiles;
       number += step, parity ^= 1) {
    Tile tile = p.schedule.tile(number);
    tile.row += first_row;
    // Slower warps may still be reading the last tile's tables.
    const Finisher<OutputOf<T>, kTile, kForm> finisher(p, tile, warp, parity * kConsumers + consumer);
    finisher.prepare();
    if (p.takes_turns && number >= blocks) meet(kTurnMeeting + consumer, kConsumers * kWarpgroupThreads);

    const auto let_other_start = [&] {
      if (p.takes_turns && number + blocks < tiles)
        pass_by(kTurnMeeting + 1 - consumer, kConsumers * kWarpgroupThreads);
    };
    if constexpr (kIsFp8<T>) {
      sum_scaled_tile<T, kTile>(p, ring, first_row, sums);
      let_other_start();
    } else {
      sum_tile<T, kTile, kForm>(p, ring, first_row, sums, let_other_start);
    }
    if (p.takes_turns) ring.skip(p.k_tiles, p.stages);

    if (number + step >= tiles) admit_next_kernel();
    meet(kOwnMeeting + consumer, kWarpgroupThreads);
    finisher.finish(sums);
  }
}

FKQ_DEVICE void meet_cluster(const Parameters& p) {
  if (p.schedule.cluster == 1) return;
  __syncwarp();
  release_to_cluster();
  await_cluster();
}

template <class T, std::size_t kTileNumber, Form kForm>
__global__ void __launch_bounds__(kPipelineThreads, 1) multiply_tiles(const __grid_constant__ Parameters p) {
  constexpr TileShape kTile = kTileShapes[kTileNumber];
  // A thread starts the copies of each factor's tiles, and with fp8 a whole warp those of scales.
  constexpr int kProducingThreads = kIsFp8<T> ? 2 + kWarpLanes : 2;
  // A consuming warp gives a stage back in every block of the cluster, and with fp8 each of its lanes the scales.
  const int arrivals_of_warp = p.schedule.cluster + (kIsFp8<T> ? kWarpLanes : 0);
  Ring::initialise(kProducingThreads, (p.takes_turns ? kWarpgroupWarps : kConsumerWarps) * arrivals_of_warp);
  meet_cluster(p);
  const int warp = warp_number();
  // No block ends while another may still arrive at its barriers.
  if (warp < kWarpgroupWarps) {
    shrink_registers_to<kProducerRegisters>();
    if (warp == 0 && is_elected()) FactorLoader<T, kTile.columns, kForm, Side::left>(p).run();
    if (warp == 1 && is_elected()) FactorLoader<T, kTile.columns, kForm, Side::right>(p).run();
    if constexpr (kIsFp8<T>) {
      if (warp == 2) produce_scales<kTile.columns>(p);
    }
    admit_next_kernel();
    meet_cluster(p);
  } else {
    p.prefetch.start(kWarpgroupWarps);
    grow_registers_to<kConsumerRegisters>();
    consume<T, kTile, kForm>(p, warp - kWarpgroupWarps);
    meet_cluster(p);
  }
}

using Entry = void (*)(Parameters);

/// Null unless `has_kernel`.
template <class T, Form kForm>
Entry entry_for(std::size_t tile_number) {
  return instance<kTileShapes.size()>(tile_number, [](auto row) -> Entry {
    if constexpr (has_kernel(kTileShapes[row()], sizeof(T), kForm)) return multiply_tiles<T, row(), kForm>;
    return nullptr;
  });
}

}  // namespace fkq::cuda::tma
