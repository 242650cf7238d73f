// Timing the best few candidates against each other, and deciding which has won.
#pragma once

#include <functional>
#include <vector>

#include "kernels/runtime/device.h"

namespace fkq {

/// Samples that spread wider were disturbed, even if the device shows no cause.
inline constexpr double kLargestSteadySpread = 0.5;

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

/// A card that heats up or reaches its power limit slows all the samples of a round alike. This divides that out, so
/// that it does not count as noise between the finalists.
std::vector<std::vector<double>> without_drift(std::vector<std::vector<double>> samples);

struct Finalist {
  double median_us = 0;
  /// The interquartile range over the median.
  double spread = 0;
  std::int64_t workspace = 0;
};

/// `samples` is not empty.
Finalist summarise(std::vector<double> samples, std::int64_t workspace);

/// The first finalist is the default, and stays unless another beats it by more than the noise. Among those that do,
/// a near-tie goes to the smaller workspace.
std::size_t select_winner(const std::vector<Finalist>& finalists);

}  // namespace fkq
