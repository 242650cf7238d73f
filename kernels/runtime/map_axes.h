// A map with as few axes as its strides allow, for the kernels that run maps.
#pragma once

#include <vector>

#include "kernels/problem/problem.h"

namespace fkq {

struct MapAxis {
  std::int64_t size = 1;
  /// The source has values for `first` <= place < `end`, and counts as zero elsewhere.
  std::int64_t first = 0;
  std::int64_t end = 1;
  std::int64_t out_stride = 0;
  std::array<std::int64_t, kRoleCount> strides{};

  [[nodiscard]] FKQ_PORTABLE bool is_padded() const { return first > 0 || end < size; }
};

/// From the output's slowest axis to its fastest. Never empty.
std::vector<MapAxis> map_axes(const Problem& map);

}  // namespace fkq
