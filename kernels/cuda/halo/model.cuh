// Guesses how long a tiling of the halo kernel takes. The costs are fitted to an H200's times for layers of many
// models.
#pragma once

#include "kernels/cuda/halo/tiling.cuh"

namespace fkq::cuda::halo {

inline int plane_bytes(const Parameters& p) { return p.chunks * p.plane_chunks * kChunkBytes; }

/// For one tile. The matrix units bound it, or else shared memory does.
inline double multiplying_cycles(const Parameters& p, const TileShape& tile) {
  constexpr double kSharedBytesPerCycle = 128;
  constexpr double kStageCycles = 530;
  const double products = p.steps * kConsumers * tile.blocks;
  const double operand_bytes = products * (kStepRows + tile.filters) * kStepBytes;
  const double loaded_bytes = plane_bytes(p) + (p.weights_stay ? 0 : p.weight_bytes);
  const double stage = std::max(products * tile.filters / 2, (operand_bytes + loaded_bytes) / kSharedBytesPerCycle);
  return p.k_tiles * (stage + kStageCycles);
}

/// What two producing warpgroups load together.
inline double loaded_bytes_per_cycle(Load load, int value_bytes) {
  constexpr double kChunkBytesPerCycle = 18;
  constexpr double kPairedBytesPerCycle = 22;
  constexpr double kSinglesPerCycle = 5.4;
  constexpr double kTermsPerCycle = 4.4;
  if (load == Load::chunks) return kChunkBytesPerCycle;
  if (load == Load::pairs) return kPairedBytesPerCycle;
  return (load == Load::singles ? kSinglesPerCycle : kTermsPerCycle) * value_bytes;
}

inline double stage_loading_cycles(const Parameters& p, const TileShape& tile, int value_bytes) {
  constexpr double kCopiedBytesPerCycle = 44;
  constexpr double kWaitingCycles = 420;
  if (p.input.load == Load::copies) return plane_bytes(p) / kCopiedBytesPerCycle;
  const double share_of_warps = tile.producer_warps() / (2.0 * kWarpgroupWarps);
  return plane_bytes(p) / (share_of_warps * loaded_bytes_per_cycle(p.input.load, value_bytes)) + kWaitingCycles;
}

inline double loading_cycles(const Parameters& p, const TileShape& tile, int value_bytes) {
  constexpr double kLocatingCycles = 1000;
  const double locating = kLocatingCycles * ceil_div(p.input.place_groups, tile.producer_warps());
  return p.k_tiles * stage_loading_cycles(p, tile, value_bytes) + locating;
}

inline double finishing_cycles(const Parameters& p, const TileShape& tile, bool has_addend) {
  constexpr double kCyclesPerSum = 30;
  constexpr double kCyclesPerSingleSum = 60;
  constexpr double kCyclesPerAddend = 55;
  constexpr double kTileCycles = 700;
  const double storing = p.output.store == Store::singles ? kCyclesPerSingleSum : kCyclesPerSum;
  return tile.sums() * (storing + (has_addend ? kCyclesPerAddend : 0)) + kTileCycles;
}

inline double model_us(const Tiling& tiling, const Problem& conv) {
  constexpr double kCyclesPerUs = 1800;
  constexpr double kPackingStartUs = 0.25;
  constexpr double kPackedChunksPerUs = 9e4;
  const Parameters& p = tiling.parameters;
  const double multiplying = multiplying_cycles(p, tiling.options.tile());
  const double finishing = finishing_cycles(p, tiling.options.tile(), conv.has(kAddend));
  // One consumer stores while the other multiplies.
  const double consuming = std::max(multiplying, multiplying / 2 + finishing);
  const double turn = std::hypot(consuming, loading_cycles(p, tiling.options.tile(), size_of(conv.out.dtype)));
  const double cycles = ceil_div(p.tiles, static_cast<int>(tiling.grid.blocks.x)) * turn + finishing / 2;
  const double packing_us = conv.b().constant ? 0 : kPackingStartUs + tiling.packing.count / kPackedChunksPerUs;
  return cycles / kCyclesPerUs + packing_us;
}

}  // namespace fkq::cuda::halo
