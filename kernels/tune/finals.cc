#include "kernels/tune/finals.h"

#include <algorithm>

namespace fkq {
namespace {

constexpr int kMostTakes = 3;

/// A process that merely holds the device open does no harm. One that runs kernels takes time slices, which show as
/// samples far above the fastest.
bool scatters(const std::vector<double>& samples) {
  constexpr double kTimeSliced = 1.25;
  return std::ranges::max(samples) > kTimeSliced * std::ranges::min(samples);
}

}  // namespace

Finals run_finals(const std::vector<std::function<double()>>& samplers, int rounds,
                  const std::function<Conditions()>& conditions, int own_processes) {
  Finals finals{.noisy = true};
  for (int take = 0; take < kMostTakes && finals.noisy; ++take) {
    finals.samples.assign(samplers.size(), {});
    bool was_throttled = false;
    bool was_shared = false;
    for (int round = 0; round < rounds; ++round) {
      for (std::size_t turn = 0; turn < samplers.size(); ++turn) {
        const std::size_t finalist = (turn + round) % samplers.size();
        finals.samples[finalist].push_back(samplers[finalist]());
      }
      const Conditions now = conditions();
      was_throttled = was_throttled || now.throttled;
      was_shared = was_shared || now.processes > own_processes;
    }
    finals.noisy = was_throttled || (was_shared && std::ranges::any_of(finals.samples, scatters));
  }
  return finals;
}

}  // namespace fkq
