// The small problem whose sums stand for all of a large one's.
#pragma once

#include "kernels/element/comparison.h"

namespace fkq {

/// When the factors repeat along every axis but the summed one, so do the sums. See `Repetition`.
struct Folding {
  /// The bare product of the factors' first periods, with fp64 output.
  Problem small;
  /// Along each axis of a and of b.
  std::array<Index, 2> periods{};
  /// Along each axis of the output.
  std::array<Fold, kMaxRank> folds;
};

Folding fold(const Problem& problem);

}  // namespace fkq
