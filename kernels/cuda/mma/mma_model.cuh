// Guesses how long a tiling of the mma kernel takes. The costs are fitted to an H200's times for the suites' jobs.
#pragma once

#include "kernels/cuda/common/throttling.h"
#include "kernels/cuda/mma/mma_tiling.cuh"

namespace fkq::cuda {

inline bool is_clustered(const Tiling& tiling) { return tiling.grid.cluster > 1; }

/// For the operands of one round to reach shared memory.
inline double feeding_cycles(const Casting& casting) {
  constexpr double kRoundCycles = 290;
  constexpr double kCyclesPerRow = 0.84;
  constexpr double kCyclesPerMisalignedRow = 10;
  constexpr double kCyclesPerPixelOfTap = 0.95;
  constexpr double kCyclesPerGatheredPixel = 3.1;
  constexpr double kCyclesPerShortCopy = 4.3;
  constexpr int kMostCostlyStride = 3;
  constexpr int kInstructionTerms = 16;
  constexpr double kPixelsPerChunk = 8;
  const MmaParameters& p = casting.parameters;
  const double terms = static_cast<double>(p.rounds) * p.splits.value * kRoundTerms;
  const double fill = std::min(1.0, round_up(p.windows.terms, kInstructionTerms) / terms);
  double per_pixel = kCyclesPerRow * fill;
  if (casting.feed == Feed::taps) per_pixel += kCyclesPerPixelOfTap;
  if (casting.feed == Feed::columns) per_pixel += kCyclesPerShortCopy * (kPixelsPerChunk / p.pixels_per_copy - 1);
  if (casting.feed == Feed::gather)
    per_pixel += kCyclesPerGatheredPixel * fill * std::min(p.windows.step.x, kMostCostlyStride);
  const double per_filter = p.filters_aligned ? kCyclesPerRow : kCyclesPerMisalignedRow;
  const int loaded_filters = p.filters_stay ? 0 : p.tile.filters;
  return kRoundCycles + p.tile.pixels * per_pixel + loaded_filters * per_filter * fill;
}

/// For one round.
inline double multiplying_cycles(const TileShape& tile, const Hardware& hardware) {
  constexpr double kOutputsPerCycle = 42;
  if (hardware.is_hopper) return tile.pixels * tile.filters / kOutputsPerCycle;
  // With `mma.sync`, each warp reads all its filters from shared memory, which sets the pace. This is not fitted.
  constexpr double kPortableOutputsPerCycle = 21;
  constexpr int kPixelsAsFilters = 16;
  return tile.pixels * (tile.filters + kPixelsAsFilters) / kPortableOutputsPerCycle;
}

inline double cycles_per_output(const Tiling& tiling) {
  constexpr double kBareSum = 0.034;
  constexpr double kSummedInCluster = 0.29;
  constexpr double kWithAddend = 0.71;
  constexpr double kInVectors = 0.079;
  constexpr double kOneByOne = 0.15;
  const MmaParameters& p = tiling.casting.parameters;
  if (tiling.partial_bytes > 0) return kBareSum;
  if (is_clustered(tiling)) return kSummedInCluster;
  if (p.finishes_in_patches) return kWithAddend;
  return p.out_width > 1 ? kInVectors : kOneByOne;
}

/// How many multiprocessors a launch can use, and how many of its blocks run at once.
struct Capacity {
  double multiprocessors;
  double blocks;
};

/// A cluster lies within one group of multiprocessors, so some of those stay idle.
inline Capacity capacity_for(const Tiling& tiling, const Hardware& hardware) {
  constexpr int kGroupSize = 16;
  constexpr double kShareInWholeGroups = 120.0 / 132;
  if (!is_clustered(tiling)) return {1.0 * hardware.multiprocessors, 1.0 * hardware.multiprocessors * tiling.resident};
  const double groups = kShareInWholeGroups * hardware.multiprocessors / kGroupSize;
  const int clusters_per_group = kGroupSize * tiling.resident / tiling.grid.cluster;
  return {groups * kGroupSize, groups * clusters_per_group * tiling.grid.cluster};
}

/// A multiprocessor is bound by the sum of its blocks' work, or by one block's chain of waits. This leaves out the
/// wait for memory.
inline double model_us(const Tiling& tiling, const Hardware& hardware) {
  constexpr double kCyclesPerUs = 1640;
  constexpr double kTileCycles = 63;
  constexpr double kBlockCycles = 200;
  constexpr double kLoadLatencyCycles = 290;
  constexpr double kSecondKernelCycles = 2500;
  constexpr double kPartialBytesPerCycle = 1900;
  const MmaParameters& p = tiling.casting.parameters;
  const double round = std::hypot(multiplying_cycles(p.tile, hardware), feeding_cycles(tiling.casting));
  const double tile = p.rounds * round + kTileCycles + p.tile.pixels * p.tile.filters * cycles_per_output(tiling);
  const int loads_in_flight = tiling.casting.feed == Feed::gather ? 1 : p.stages - 1;
  const double waiting = p.rounds * kLoadLatencyCycles / loads_in_flight;

  const double blocks = static_cast<double>(tiling.grid.blocks.x) * p.batches * p.splits.value;
  const double tiles = ceil_div(p.pixel_tiles, p.lanes.value);
  const Capacity capacity = capacity_for(tiling, hardware);
  const double busy = std::ceil(blocks / capacity.multiprocessors) * (tiles * tile + kBlockCycles);
  const double chain = std::ceil(blocks / capacity.blocks) * tiles * (tile + waiting);
  const auto partial_bytes = static_cast<double>(tiling.partial_bytes);
  const double summing = partial_bytes > 0 ? kSecondKernelCycles + partial_bytes / kPartialBytesPerCycle : 0;
  return (std::hypot(busy, chain) + summing) / kCyclesPerUs;
}

}  // namespace fkq::cuda
