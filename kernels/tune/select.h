// Selecting: which finalist wins. Pure functions.
#pragma once

#include <cstdint>
#include <vector>

namespace fkq {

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
