#pragma once

#include <algorithm>

#include "kernels/plan/floor.h"

namespace fkq::cuda {

/// For estimates: a long run of arithmetic brings the card to its power limit, which lowers its clock.
inline double throttling_us(const Problem& problem, const Rates& rates) {
  constexpr double kAtFullClockUs = 10;
  constexpr double kSlowdownAtPowerLimit = 0.1;
  return kSlowdownAtPowerLimit * std::max(arithmetic_us(problem, rates) - kAtFullClockUs, 0.0);
}

}  // namespace fkq::cuda
