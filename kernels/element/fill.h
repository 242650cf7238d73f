// Seeded values that the host and every device compute alike.
#pragma once

#include "kernels/element/view.h"
#include "kernels/problem/problem.h"

namespace fkq {

enum class Pattern : std::uint8_t {
  /// Uniform in +-amplitude, by place in memory: what a job's generated tensors hold.
  generated,
  /// Uniform in +-amplitude, by index, repeating with `periods`.
  uniform,
  /// +-1, repeating with `periods`. Each term of a sum has a partner at the mirrored place along k or the channels.
  /// a is equal at both, and b opposite at all but a few, so the sum is small although no term is zero.
  cancelling,
};

FKQ_PORTABLE std::uint64_t scramble(std::uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

struct Fill {
  Fill() = default;
  /// Generated values for the input in `role`, 2:4 if the problem says so.
  Fill(const Problem& problem, int role, void* start, std::uint64_t given_seed);

  /// Sets the element that `walk` gives this number.
  FKQ_PORTABLE void write(std::int64_t number) const {
    const Index index = walk.index(number);
    const std::int64_t offset = view.offset(index);
    const double value = value_at(index, offset);
    store(view.dtype, view.data, offset, value);
  }

  View view;
  Walk walk;
  Pattern pattern = Pattern::generated;
  std::uint64_t seed = 0;
  double amplitude = 1;
  /// 0 on an axis that does not repeat.
  Index periods{};
  /// The axis that a factor is summed along, and how much of it one sum covers.
  int depth_axis = -1;
  std::int64_t depth_span = 1;
  /// The share of partners that are opposite.
  double opposite_share = 0;
  bool two_of_four = false;

 private:
  static constexpr std::uint64_t kGolden = 0x9e3779b97f4a7c15;

  static FKQ_PORTABLE double unit(std::uint64_t bits) { return static_cast<double>(bits >> 11) * 0x1p-53; }

  [[nodiscard]] FKQ_PORTABLE std::uint64_t hash(const Index& index) const {
    std::uint64_t bits = seed;
    FKQ_UNROLL
    for (int axis = 0; axis < kMaxRank; ++axis) {
      if (axis >= view.rank) break;
      bits =
          (bits + static_cast<std::uint64_t>(periods[axis] > 0 ? index[axis] % periods[axis] : index[axis])) * kGolden;
    }
    return scramble(bits);
  }

  [[nodiscard]] FKQ_PORTABLE double value_at(Index index, std::int64_t offset) const {
    bool mirrored = false;
    if (pattern == Pattern::cancelling) {
      const std::int64_t place = component(index, depth_axis);
      const std::int64_t partner = place + depth_span - 1 - 2 * (place % depth_span);
      mirrored = partner < place;
      if (mirrored) index = with_component(index, depth_axis, partner);
    }
    if (two_of_four) {
      const std::int64_t place = component(index, depth_axis);
      constexpr unsigned kSixMasks = 0xca9653;
      const auto mask = kSixMasks >> (hash(with_component(index, depth_axis, ~(place / 4))) % 6 * 4);
      // A group in the very middle is its own mirror image, so it keeps just one pair.
      const bool is_middle = pattern == Pattern::cancelling && place / 4 * 8 + 4 == depth_span;
      if (((is_middle ? 1 : mask) >> (place % 4) & 1) == 0) return 0;
    }
    const std::uint64_t bits =
        pattern == Pattern::generated ? scramble(seed + static_cast<std::uint64_t>(offset) * kGolden) : hash(index);
    if (pattern != Pattern::cancelling) return (2 * unit(bits) - 1) * amplitude;
    return ((bits & 1) != 0) != (mirrored && unit(bits) < opposite_share) ? 1 : -1;
  }
};

}  // namespace fkq
