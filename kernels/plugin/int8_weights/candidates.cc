// The figures here were fitted to timings of Llama 3's projections on an H200. They only order the race.
#include "candidates.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace int8_weights {
namespace {

constexpr std::size_t kMostCandidates = 16;
constexpr int kMostRowTiles = 65535;

/// Of the shortest tilings that hold all rows, or else of the tallest.
int tile_rows_for(int m) {
  const auto* tiling = std::ranges::lower_bound(kTilings, m, {}, &Tiling::rows);
  return tiling != kTilings.end() ? tiling->rows : kTilings.back().rows;
}

double blocks_per_unit(const Tiling& tiling, int split, const Product& product, const fkq_device& device) {
  const double tiles = static_cast<double>(ceil_div(product.n, tiling.columns)) * ceil_div(product.m, tiling.rows);
  return std::ceil(tiles * split / device.units);
}

/// The work of the busiest multiprocessor, in weights. Activations count for less, since they come from L2.
double cost_of(const Candidate& candidate, const Product& product, const fkq_device& device) {
  constexpr double kTermsPerBlock = 768;
  constexpr double kTermsPerPartner = 256;
  constexpr int kEnoughThreads = 256;
  constexpr double kTooFewThreads = 1.25;
  const Tiling& tiling = candidate.tiling;
  const double blocks = blocks_per_unit(tiling, candidate.split, product, device);
  const double terms = tiling.share(product.k, candidate.split) + kTermsPerBlock + kTermsPerPartner * candidate.split;
  const double lines = tiling.columns + std::min(product.m, tiling.rows) / 2.0;
  return blocks * terms * lines * (blocks * tiling.threads() < kEnoughThreads ? kTooFewThreads : 1);
}

/// A long ring hides more of memory's latency, and a short one leaves room for more blocks.
std::array<int, 2> stages_for(const Tiling& tiling, int split, const Product& product, const fkq_device& device) {
  constexpr int kRingBytesPerUnit = 96 << 10;
  const int ring_bytes = kRingBytesPerUnit / (blocks_per_unit(tiling, split, product, device) > 1 ? 2 : 1);
  return 4 * tiling.stage_bytes(product.m) <= ring_bytes ? std::array{4, kMostStages} : std::array{3, 2};
}

}  // namespace

std::vector<Candidate> candidates_for(const Product& product, const fkq_device& device) {
  const int rows = tile_rows_for(product.m);
  if (ceil_div(product.m, rows) > kMostRowTiles) return {};
  const int most_split = has_clusters_and_overlap(device.compute_capability) ? 8 : 1;
  std::vector<Candidate> candidates;
  for (const Tiling& tiling : kTilings) {
    for (int split = 1; split <= most_split && tiling.rows == rows; split *= 2) {
      const bool has_idle_blocks = (split - 1) * tiling.share(product.k, split) >= product.k;
      for (const int stages : stages_for(tiling, split, product, device)) {
        const bool fits = tiling.shared_bytes(product.m, stages) <= device.shared_bytes;
        if (fits && !has_idle_blocks) candidates.push_back({tiling, split, stages});
      }
    }
  }
  std::ranges::stable_sort(candidates, {}, [&](const Candidate& one) { return cost_of(one, product, device); });
  candidates.resize(std::min(candidates.size(), kMostCandidates));
  return candidates;
}

}  // namespace int8_weights
