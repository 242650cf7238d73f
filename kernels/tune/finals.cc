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

/// A smaller difference does not repeat from one process to the next, however tight the samples are.
constexpr double kLeastNoise = 0.005;

bool beats(const Finalist& one, const Finalist& other) {
  return one.median_us * (1 + std::max(kLeastNoise, (one.spread + other.spread) / 2)) < other.median_us;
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

Finalist summarise(std::vector<double> samples, std::int64_t workspace) {
  std::ranges::sort(samples);
  const std::size_t last = samples.size() - 1;
  const double median = (samples[last / 2] + samples[last - last / 2]) / 2;
  return {median, median > 0 ? (samples[last - last / 4] - samples[last / 4]) / median : 0, workspace};
}

std::vector<std::vector<double>> without_drift(std::vector<std::vector<double>> samples) {
  std::vector<double> medians(samples.size());
  std::ranges::transform(samples, medians.begin(), [](const auto& own) { return summarise(own, 0).median_us; });
  if (samples.size() < 2 || std::ranges::min(medians) <= 0) return samples;
  for (std::size_t round = 0; round < samples.front().size(); ++round) {
    std::vector<double> slowdowns(samples.size());
    for (std::size_t finalist = 0; finalist < samples.size(); ++finalist)
      slowdowns[finalist] = samples[finalist][round] / medians[finalist];
    const double drift = summarise(slowdowns, 0).median_us;
    if (drift <= 0) continue;
    for (std::vector<double>& own : samples) own[round] /= drift;
  }
  return samples;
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
