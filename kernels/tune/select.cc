#include "kernels/tune/select.h"

#include <algorithm>

namespace fkq {
namespace {

/// A smaller difference does not repeat from one process to the next, however tight the samples are.
constexpr double kLeastNoise = 0.005;

bool beats(const Finalist& one, const Finalist& other) {
  return one.median_us * (1 + std::max(kLeastNoise, (one.spread + other.spread) / 2)) < other.median_us;
}

}  // namespace

Finalist summarise(std::vector<double> samples, std::int64_t workspace) {
  std::ranges::sort(samples);
  const std::size_t last = samples.size() - 1;
  const double median = (samples[last / 2] + samples[last - last / 2]) / 2;
  return {median, median > 0 ? (samples[last - last / 4] - samples[last / 4]) / median : 0, workspace};
}

std::size_t select_winner(const std::vector<Finalist>& finalists) {
  const auto fastest = std::ranges::min_element(finalists, {}, &Finalist::median_us);
  std::size_t winner = 0;
  for (std::size_t index = 1; index < finalists.size(); ++index) {
    const Finalist& finalist = finalists[index];
    if (!beats(finalist, finalists[0]) || beats(*fastest, finalist)) continue;
    const Finalist& leader = finalists[winner];
    if (winner == 0 ||
        std::pair(finalist.workspace, finalist.median_us) < std::pair(leader.workspace, leader.median_us)) {
      winner = index;
    }
  }
  return winner;
}

}  // namespace fkq
