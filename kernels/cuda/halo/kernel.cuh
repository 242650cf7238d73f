// The halo kernel: one or two producing warpgroups and two consuming ones, in a block that takes tile after tile.
#pragma once

#include "kernels/cuda/common/instances.h"
#include "kernels/cuda/halo/epilogue.cuh"
#include "kernels/cuda/halo/producer.cuh"

namespace fkq::cuda::halo {

inline constexpr int kBlockRegisters = 64 << 10;
inline constexpr int kRegisterStep = 8;

/// A thread's registers, by role. The roles trade what the block starts with.
struct Registers {
  int consumer;
  int producer;
  /// Those of the producer's that hold values on their way.
  int in_flight;
};

constexpr Registers registers_for(const TileShape& tile) {
  if (tile.sums() > 128) return {216, 72, 32};
  return tile.sums() > 64 ? Registers{184, 72, 32} : Registers{144, 112, 64};
}

template <class T, TileShape kTile>
FKQ_DEVICE void multiply_stage(const Parameters& p, int consumer, unsigned stage, bool adds,
                               float (&sums)[kTile.sums()]) {
  constexpr int kGroupRows = 8;
  const int block_chunks = kGroupRows * p.cell_chunks;
  const unsigned cells = stage + p.weight_bytes + consumer * kTile.blocks * kStepRows * p.cell_chunks * kChunkBytes;
  const std::uint64_t inputs = p.cell_chunks > 1 ? rows_at(cells, p.cell_chunks, kTile.blocks * block_chunks)
                                                 : planes_at(cells, p.plane_chunks, kTile.blocks * block_chunks);
  std::uint64_t weights = planes_at(stage, kTile.filters, kGroupRows);
  publish_tiles();
#pragma unroll 1
  for (int step = 0; step < p.steps; ++step, weights += kStepChunks * kTile.filters) {
    begin_products();
    FKQ_UNROLL
    for (int block = 0; block < kTile.blocks; ++block) {
      start_product<T, kTile.filters>(sums + block * kTile.filters / 2,
                                      inputs + p.step_starts[step] + block * block_chunks, weights, adds || step > 0);
    }
    commit_products();
  }
  await_products(sums);
}

template <class T, TileShape kTile>
FKQ_DEVICE void consume(const Parameters& p, int warp) {
  constexpr int kOwnFilters = ceil_div(kTile.filters, kWarpgroupThreads);
  const int consumer = warp / kWarpgroupWarps;
  const int thread = thread_number() % kWarpgroupThreads;
  Ring ring;
  float sums[kTile.sums()] = {};
  int stages_to_lead = consumer == 0 ? p.lead : 0;
  await_inputs();
  if (consumer == 1 && p.lead > 0) meet(kLeadMeeting, kConsumers * kWarpgroupThreads);
#pragma unroll 1
  for (int number = static_cast<int>(blockIdx.x), turn = 0; number < p.tiles;
       number += static_cast<int>(gridDim.x), turn ^= 1) {
    const Tile tile(p, number, kTile.positions());
    // Slower warps may still be reading the last tile's.
    auto* const affine =
        reinterpret_cast<float2*>(shared_memory() + p.affine_at) + (turn * kConsumers + consumer) * kTile.filters;
    float2 own_affine[kOwnFilters];
    FKQ_UNROLL
    for (int i = 0; i < kOwnFilters; ++i)
      own_affine[i] = affine_of<T>(p, tile.group, tile.filter_tile * kTile.filters + thread + i * kWarpgroupThreads);
#pragma unroll 1
    for (int k_tile = 0; k_tile < p.k_tiles; ++k_tile) {
      ring.await_full();
      multiply_stage<T, kTile>(p, consumer, stage_address(p, ring.stage()), k_tile > 0, sums);
      ring.empty().arrive_throughout(1);
      ring.advance(p.stages);
      if (stages_to_lead > 0) {
        --stages_to_lead;
        if (stages_to_lead == 0) pass_by(kLeadMeeting, kConsumers * kWarpgroupThreads);
      }
    }
    if (number + static_cast<int>(gridDim.x) >= p.tiles) admit_next_kernel();
    FKQ_UNROLL
    for (int i = 0; i < kOwnFilters; ++i) {
      if (thread + i * kWarpgroupThreads < kTile.filters) affine[thread + i * kWarpgroupThreads] = own_affine[i];
    }
    meet(kConsumerMeeting + consumer, kWarpgroupThreads);
    Finisher<T, kTile>(p, tile, warp, affine).finish(sums);
  }
}

template <class T, std::size_t kTileNumber>
__global__ void __launch_bounds__(kTileShapes[kTileNumber].threads(), 1)
    convolve_halos(const __grid_constant__ Parameters p) {
  constexpr TileShape kTile = kTileShapes[kTileNumber];
  constexpr Registers kRegisters = registers_for(kTile);
  constexpr int kRegistersAtStart = kBlockRegisters / kTile.threads() / kRegisterStep * kRegisterStep;
  static_assert(kRegisters.producer * kTile.producer_warps() + kRegisters.consumer * kConsumerWarps <=
                    kRegistersAtStart * (kTile.producer_warps() + kConsumerWarps),
                "the consumers would wait for registers for ever");
  p.prefetch.start();
  Ring::initialise(kTile.producer_warps() * kWarpLanes, kConsumerWarps);
  const int warp = warp_number();
  if (warp < kTile.producer_warps()) {
    shrink_registers_to<kRegisters.producer>();
    produce<T, kTile, kRegisters.in_flight>(p, warp);
  } else {
    grow_registers_to<kRegisters.consumer>();
    consume<T, kTile>(p, warp - kTile.producer_warps());
  }
}

using Entry = void (*)(Parameters);

template <class T>
Entry entry_for(std::size_t tile_number) {
  return instance<kTileShapes.size()>(tile_number, [](auto row) -> Entry { return convolve_halos<T, row()>; });
}

}  // namespace fkq::cuda::halo
