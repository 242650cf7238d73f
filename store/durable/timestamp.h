// A moment, for records and for ages.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

namespace fkq {

/// The time of day can be set, so ages come from a second clock that cannot.
struct Timestamp {
  /// Microseconds since 1970. Only this part is stored.
  std::int64_t us = 0;
  std::chrono::steady_clock::time_point steady;

  static Timestamp now() {
    const auto since_1970 = std::chrono::system_clock::now().time_since_epoch();
    return {std::chrono::floor<std::chrono::microseconds>(since_1970).count(), std::chrono::steady_clock::now()};
  }

  /// For a time that an earlier process stored. One that lies ahead has no age yet.
  static Timestamp stored(std::int64_t us) {
    const Timestamp present = now();
    const std::chrono::microseconds age(present.us - std::clamp<std::int64_t>(us, 0, present.us));
    return {us, present.steady - age};
  }

  [[nodiscard]] std::chrono::microseconds age() const {
    return std::chrono::floor<std::chrono::microseconds>(std::chrono::steady_clock::now() - steady);
  }
};

}  // namespace fkq
