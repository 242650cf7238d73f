// The least time that a device could take for a problem.
#pragma once

#include "kernels/operations/operation.h"

namespace fkq {

/// What a device can do at best, per microsecond.
struct Rates {
  double bytes = 1;
  double fp64_flops = 1;
  double fp32_flops = 1;
  /// On matrix units: TF32 runs at half of this, and the 8-bit types at twice.
  double half_flops = 1;
  /// What one more kernel in a queue costs.
  double launch_us = 0;
  std::int64_t cache_bytes = 0;
};

/// Those of a direct algorithm.
double flops(const Problem& problem);
/// Each operand moved once.
double memory_us(const Problem& problem, const Rates& rates);
double arithmetic_us(const Problem& problem, const Rates& rates);
/// The larger of the two, plus one launch.
double floor_us(const Problem& problem, const Rates& rates);

}  // namespace fkq
