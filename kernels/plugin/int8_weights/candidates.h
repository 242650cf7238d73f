// Which kernels are worth a place in fkq's race.
#pragma once

#include <fkq/plugin.h>

#include <vector>

#include "kernels.h"

namespace int8_weights {

struct Candidate {
  Tiling tiling;
  /// How many blocks share each sum.
  int split;
  int stages;
};

/// The most promising first.
std::vector<Candidate> candidates_for(const Product& product, const fkq_device& device);

}  // namespace int8_weights
