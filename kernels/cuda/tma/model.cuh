// Guesses how long a tiling of the tma kernel takes. The costs are fitted to an H200's times for the suites' jobs.
#pragma once

#include "kernels/cuda/common/throttling.h"
#include "kernels/cuda/tma/tiling.cuh"

namespace fkq::cuda::tma {

/// For one tile. A k-tile takes the longer of its arithmetic and the loads of all `clusters`.
inline double multiplying_cycles(const Problem& problem, const Parameters& p, const Options& options, double clusters) {
  constexpr double kOutputsPerCycle = 32;
  constexpr double kCacheBytesPerCycle = 6000;
  constexpr double kStageCycles = 100;
  const int columns = options.tile().columns;
  const double loading = (options.rows() * options.cluster + columns) * kRowBytes * clusters / kCacheBytesPerCycle;
  double arithmetic = options.rows() * columns / kOutputsPerCycle;
  // A consumer that is alone leaves the matrix units idle while it applies its scales. This is not fitted.
  constexpr double kSlowdownByScales = 1.6;
  if (problem.block && options.takes_turns) arithmetic *= kSlowdownByScales;
  return p.k_tiles * (std::max(arithmetic, loading) + kStageCycles);
}

inline double storing_cycles(const Problem& problem, const Product& product, const TileShape& tile) {
  constexpr double kPatchCycles = 800;
  constexpr double kAddendCycles = 850;
  constexpr double kRaggedCycles = 800;
  constexpr double kActivationCycles = 630;
  constexpr double kTileCycles = 1300;
  const Parameters& p = product.parameters;
  double patch = kPatchCycles;
  if (problem.has(kAddend)) patch += kAddendCycles;
  if (!p.has_runs && !scatters(product.form)) patch += kRaggedCycles;
  if (problem.activation > Activation::relux) patch += kActivationCycles;
  const int patches_down = tile.rows() / kWarpgroupWarps / kPatchRows;
  return patches_down * ceil_div(std::min(tile.columns, p.columns), kPatchColumns) * patch + kTileCycles;
}

/// It leaves out the wait for memory. Stores hide behind arithmetic if the consumers take turns.
inline double model_us(const Problem& problem, const Product& product, const Options& options,
                       const Hardware& hardware) {
  constexpr double kCyclesPerUs = 1800;
  constexpr double kClusterUs = 0.6;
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
