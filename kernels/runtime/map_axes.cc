#include "kernels/runtime/map_axes.h"

#include <algorithm>

namespace fkq {
namespace {

bool continues(const MapAxis& outer, const MapAxis& inner) {
  for (int role = 0; role < kRoleCount; ++role) {
    if (outer.strides[role] != inner.strides[role] * inner.size) return false;
  }
  // Kernels count along an axis with 32 bits.
  constexpr std::int64_t kLongest = std::int64_t{1} << 30;
  return !inner.is_padded() && outer.size * inner.size <= kLongest && outer.out_stride == inner.out_stride * inner.size;
}

}  // namespace

std::vector<MapAxis> map_axes(const Problem& map) {
  std::vector<MapAxis> axes;
  for (const int axis : memory_axes(map.out)) {
    const int spatial = axis - (map.out.rank() - kSpatialRank);
    MapAxis next{.size = map.out.size(axis), .out_stride = map.out.stride(axis)};
    next.first = spatial >= 0 ? std::min(map.padding[spatial], next.size) : 0;
    next.end = std::min(next.first + map.a().size(axis), next.size);
    for (int role = 0; role < kRoleCount; ++role) {
      if (const auto& input = map.inputs[role]) next.strides[role] = input->stride(axis);
    }
    if (next.size == 1 && !next.is_padded()) continue;
    if (!axes.empty() && continues(axes.back(), next)) {
      next.first = axes.back().first * next.size;
      next.end = axes.back().end * next.size;
      next.size *= axes.back().size;
      axes.pop_back();
    }
    axes.push_back(next);
  }
  if (axes.empty()) axes.emplace_back();
  return axes;
}

}  // namespace fkq
