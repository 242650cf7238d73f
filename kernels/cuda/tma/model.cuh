// Guesses how long a tiling of the tma kernel takes. The costs are fitted to an H200's times for the suites' jobs.
#pragma once

#include "kernels/cuda/common/throttling.h"
#include "kernels/cuda/tma/tiling.cuh"

namespace fkq::cuda::tma {

/// For one tile. A k-tile takes the longest of its arithmetic, its use of shared memory and the loads of all
/// `clusters`.
inline double multiplying_cycles(const Problem& problem, const Parameters& p, const Options& options, double clusters) {
  constexpr double kOutputsPerCycle = 32;
  constexpr double kCacheBytesPerCycle = 9000;
  constexpr double kCyclesPerSharedRow = 0.8;
  constexpr double kStageCycles = 90;
  // A consumer that is alone leaves the matrix units idle while it applies its scales.
  constexpr double kSlowdownByScales = 1.3;
  const int columns = options.tile().columns;
  const double loading = (options.rows() * options.cluster + columns) * kRowBytes * clusters / kCacheBytesPerCycle;
  const int read_rows = options.rows() / kStepRows * (kStepRows + columns);
  const double sharing = (read_rows + options.rows() + columns) * kCyclesPerSharedRow;
  double arithmetic = options.rows() * columns / kOutputsPerCycle;
  if (problem.block && options.takes_turns) arithmetic *= kSlowdownByScales;
  return p.k_tiles * (std::max({arithmetic, sharing, loading}) + kStageCycles);
}

inline double storing_cycles(const Problem& problem, const Product& product, const TileShape& tile) {
  constexpr double kPatchCycles = 880;
  constexpr double kAddendCycles = 890;
  // For each further run that a chunk is cut into.
  constexpr double kRaggedCycles = 83;
  constexpr double kActivationCycles = 1600;
  constexpr double kTileCycles = 730;
  const Parameters& p = product.parameters;
  const int runs_per_chunk = kChunkBytes / p.run_bytes;
  double patch = kPatchCycles + kRaggedCycles * (runs_per_chunk - 1);
  if (problem.has(kAddend)) patch += kAddendCycles;
  if (problem.activation > Activation::relux) patch += kActivationCycles;
  const int row_bytes = std::min(tile.columns, p.columns) * size_of(problem.out.dtype);
  return tile.blocks * ceil_div(row_bytes, kRowBytes) * patch + kTileCycles;
}

/// It leaves out the wait for memory. Stores hide behind arithmetic if the consumers take turns.
inline double model_us(const Problem& problem, const Product& product, const Options& options,
                       const Hardware& hardware) {
  constexpr double kCyclesPerUs = 1800;
  constexpr double kClusterUs = 0.8;
  const double tiles_down = problem.has(kOffsets) ? usual_tiles_down(problem, options.rows() * options.cluster)
                                                  : 1.0 * product.parameters.batches * options.tiles_down(product);
  const double tiles = tiles_down * options.tiles_across(product);
  const int most_clusters = hardware.multiprocessors / options.cluster;
  const double clusters = std::min<double>(tiles, most_clusters);
  const double rounds = std::ceil(tiles / clusters);
  const double multiplying = multiplying_cycles(problem, product.parameters, options, clusters);
  const double first_round = multiplying + storing_cycles(problem, product, options.tile());
  const double later_round = options.takes_turns ? std::max(multiplying, first_round / 2) : first_round;
  return (first_round + (rounds - 1) * later_round) / kCyclesPerUs + (options.cluster > 1 ? kClusterUs : 0);
}

}  // namespace fkq::cuda::tma
