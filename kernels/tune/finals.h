// Timing the best few candidates against each other, and knowing when not to trust the result.
#pragma once

#include <functional>
#include <vector>

#include "kernels/runtime/device.h"

namespace fkq {

struct Finals {
  /// For each finalist.
  std::vector<std::vector<double>> samples;
  /// Even the last retake was disturbed.
  bool noisy = false;
};

/// Takes `rounds` samples from each sampler, interleaved so that drift hits all alike. If the device was throttled,
/// or the samples scatter while it has more processes than `own_processes`, all are retaken, a bounded number of times.
Finals run_finals(const std::vector<std::function<double()>>& samplers, int rounds,
                  const std::function<Conditions()>& conditions, int own_processes);

}  // namespace fkq
