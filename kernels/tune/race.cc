#include "kernels/tune/race.h"

#include <algorithm>

#include "kernels/tune/finals.h"

namespace fkq {
namespace {

using Entry = Candidates::Entry;

struct Budget {
  /// No new candidate starts after this. The first few of each promising route get `kOvertime` times as long.
  double seconds;
  /// A route is dropped if its estimate, or later its best time, is this many times the best so far.
  double hopeless_estimate;
  double hopeless_time;
  std::size_t finalists;
  int rounds;
};

constexpr Budget kQuick = {.seconds = 0.45, .hopeless_estimate = 4, .hopeless_time = 1.5, .finalists = 5, .rounds = 7};
constexpr Budget kDeep = {.seconds = 20, .hopeless_estimate = 20, .hopeless_time = 3, .finalists = 10, .rounds = 15};
constexpr double kOvertime = 8;
constexpr std::size_t kOpeningKernels = 2;
constexpr std::size_t kOpeningPluginKernels = 16;

/// A series aims at this much device time, within a number of launches that is quick to record.
struct SeriesSize {
  double microseconds;
  int most_launches;

  [[nodiscard]] int launches(double each_us) const {
    return static_cast<int>(std::clamp<double>(std::ceil(microseconds / std::max(each_us, 0.1)), 1, most_launches));
  }
};

constexpr SeriesSize kScreening = {.microseconds = 150, .most_launches = 8};
constexpr SeriesSize kFinal = {.microseconds = 1000, .most_launches = 32};

/// Of two routes to a library, programs take the one that keeps the operation, and then the one with fewer copies.
auto distance_from_plain_call(const Route& route) {
  return std::pair(route.plan.uses("lower") || route.plan.uses("flip"), route.plan.restatements.size());
}

class Race {
 public:
  explicit Race(Candidates& candidates) : candidates_(candidates) {}

  const Entry& run(Entry& by_rule, Choice& choice) {
    screen(by_rule);
    explore();
    enter_earlier_winners();
    refine();
    Entry* const library = enter_library_default();
    const Entry& winner = decide(by_rule, library, choice);
    if (library != nullptr) choice.library = library->evidence;
    return winner;
  }

 private:
  [[nodiscard]] bool has_time(double times = 1) const { return clock_.seconds() < budget_.seconds * times; }

  [[nodiscard]] double best_us(const Route* route = nullptr) const {
    double best = INFINITY;
    for (const Entry& entry : candidates_.entries) {
      if (route == nullptr || entry.route == route) best = std::min(best, entry.time_us());
    }
    return best;
  }

  /// Recording a series allocates and takes the host's time, so jobs are held up only once it is ready.
  Stopwatch::Series ready_series(const Entry& entry, int launches) {
    clock_.take_turn(entry.evidence.plan, false);
    Stopwatch::Series series = candidates_.stopwatch.series(*entry.built, launches);
    candidates_.stream.wait();
    clock_.take_turn(entry.evidence.plan, true);
    return series;
  }

  /// A sample that a pause fell into is taken again.
  [[nodiscard]] double sample(const Stopwatch::Series& series) const {
    constexpr int kMostRetakes = 3;
    for (int retakes = 0;; ++retakes) {
      const auto before = clock_.paused();
      const double microseconds = series.sample();
      if (clock_.paused() == before || retakes == kMostRetakes) return microseconds;
    }
  }

  void screen(Entry& entry) {
    candidates_.guarded(entry, [&] {
      const double best = best_us();
      // A slow check may mean a very slow kernel, which should not hold the device for a whole series.
      if (constexpr double kSlowCheck = 5e-3; entry.check_seconds > kSlowCheck && std::isfinite(best)) {
        entry.evidence.time_us = sample(ready_series(entry, 1));
        if (entry.time_us() > 4 * best + kScreening.microseconds) return;
      }
      const double guess = std::isfinite(best) ? best : floor_us(request_.problem, candidates_.device.rates());
      const auto series = ready_series(entry, kScreening.launches(guess));
      const auto sample_again = [&] {
        if (*entry.evidence.time_us > kScreening.microseconds) clock_.take_turn(entry.evidence.plan, true);
        entry.evidence.time_us = std::min(*entry.evidence.time_us, sample(series));
      };
      // The first replay of a recording also sets it up, so a candidate that is anywhere near gets two more.
      entry.evidence.time_us = sample(series);
      if (entry.time_us() < 2 * best + kScreening.microseconds) {
        sample_again();
        sample_again();
      }
      clock_.give_device_back();
    });
  }

  void enter(const Route& route, Settings settings) {
    if (Entry* entry = candidates_.build_and_check(&route, route.with(std::move(settings)))) screen(*entry);
  }

  /// Gives every route that could win a few kernels, then the routes that did well the rest of theirs.
  void explore() {
    std::vector<std::pair<const Route*, std::vector<Settings>>> opened;
    for (const Route& route : candidates_.routes) {
      const double best = best_us();
      // Its author wants to see a plugin's time, even where it cannot win.
      const bool is_plugins_own = !route.plan.kernel.plugin.empty() && route.plan.restatements.empty();
      const bool is_hopeless = route.bound_us > best || route.estimate_us > budget_.hopeless_estimate * best;
      if (!is_plugins_own && (is_hopeless || !has_time(kOvertime))) continue;
      clock_.give_device_back();
      auto& proposals = opened.emplace_back(&route, candidates_.proposals_of(route, request_.effort)).second;
      const std::size_t opening = is_plugins_own ? kOpeningPluginKernels : kOpeningKernels;
      for (std::size_t i = 0; i < proposals.size() && (has_time(kOvertime) || (is_plugins_own && i == 0)); ++i) {
        // Rejected kernels do not use up the opening.
        if (i >= opening && (std::isfinite(best_us(&route)) || !has_time())) break;
        enter(route, proposals[i]);
      }
    }
    std::ranges::stable_sort(opened, {}, [&](const auto& one) { return best_us(one.first); });
    for (auto& [route, proposals] : opened) {
      for (Settings& settings : proposals) {
        if (has_time() && best_us(route) < budget_.hopeless_time * best_us()) enter(*route, std::move(settings));
      }
    }
  }

  void enter_earlier_winners() {
    for (const Plan& plan : request_.earlier_winners) {
      if (const Route* route = candidates_.route_of(plan)) enter(*route, plan.kernel.settings);
    }
  }

  /// Tries the neighbours of the fastest candidates, for as long as that finds new ones.
  void refine() {
    constexpr double kWorthVarying = 1.15;
    while (has_time()) {
      Entry& good = *std::ranges::min_element(candidates_.entries, {}, [](const Entry& entry) {
        return entry.varied || entry.route == nullptr ? INFINITY : entry.time_us();
      });
      if (good.varied || good.route == nullptr || !(good.time_us() <= kWorthVarying * best_us())) return;
      good.varied = true;
      clock_.give_device_back();
      const Route& route = *good.route;
      for (Settings& settings :
           route.family->vary(candidates_.stream, route.kernel_problem, good.plan.kernel.settings, request_.effort)) {
        if (has_time()) enter(route, std::move(settings));
      }
    }
  }

  /// The library's first proposal that runs, right or wrong. Null if it has none.
  Entry* enter_library_default() {
    std::vector<const Route*> routes;
    for (const Route& route : candidates_.routes) {
      if (route.family->is_library()) routes.push_back(&route);
    }
    std::ranges::stable_sort(routes, {}, [](const Route* route) { return distance_from_plain_call(*route); });
    for (const Route* route : routes) {
      clock_.give_device_back();
      for (const Settings& settings : candidates_.proposals_of(*route, Tune::off)) {
        enter(*route, settings);
        Entry* const entry = candidates_.find(route->with(settings));
        if (entry->built || entry->evidence.is_wrong) return entry;
      }
    }
    return nullptr;
  }

  /// The default, then the fastest others that screening cannot tell from the best, and the library's for comparison.
  std::vector<Entry*> shortlist(Entry& by_rule, Entry* library) {
    constexpr double kScreeningError = 1.2;
    std::vector<Entry*> others;
    for (Entry& entry : candidates_.entries) {
      if (&entry != &by_rule && entry.built && entry.time_us() <= kScreeningError * best_us()) others.push_back(&entry);
    }
    std::ranges::stable_sort(others, {}, &Entry::time_us);
    others.resize(std::min(others.size(), budget_.finalists));
    if (by_rule.built) others.insert(others.begin(), &by_rule);
    // One that is slow and far behind would only take rounds from the others.
    const bool is_worth_timing = library != nullptr && library->time_us() < 2 * best_us() + kFinal.microseconds;
    if (is_worth_timing && std::ranges::count(others, library) == 0) others.push_back(library);
    return others;
  }

  const Entry& decide(Entry& by_rule, Entry* library, Choice& choice) {
    std::vector<Entry*> entries;
    std::vector<std::function<double()>> samplers;
    double round_us = 0;
    for (Entry* entry : shortlist(by_rule, library)) {
      candidates_.guarded(*entry, [&] {
        const int launches = kFinal.launches(entry->time_us());
        const auto series = std::make_shared<Stopwatch::Series>(ready_series(*entry, launches));
        series->replay();
        candidates_.stream.wait();
        samplers.emplace_back([this, series, entry] {
          clock_.take_turn(entry->evidence.plan, true);
          return sample(*series);
        });
        entries.push_back(entry);
        round_us += launches * entry->time_us();
      });
    }
    if (entries.empty()) fail(Code::out_of_memory, "no plan could be timed: {}", by_rule.evidence.rejected);

    const int rounds = static_cast<int>(std::clamp<double>(budget_.seconds * 1e6 / round_us, 3, budget_.rounds));
    const auto conditions = [&] {
      clock_.give_device_back();
      return candidates_.device.conditions();
    };
    const Finals finals = run_finals(samplers, rounds, conditions, request_.own_processes);
    clock_.give_device_back();
    const auto samples = without_drift(finals.samples);
    std::vector<Finalist> finalists;
    for (Entry* entry : entries) {
      const Finalist& result = finalists.emplace_back(summarise(samples[finalists.size()], entry->evidence.workspace));
      entry->evidence.time_us = result.median_us;
      entry->evidence.spread = result.spread;
    }
    const std::size_t winner = select_winner(finalists);
    choice.time_us = finalists[winner].median_us;
    choice.default_us = finalists.front().median_us;
    choice.noisy = finals.noisy || std::ranges::any_of(finals.samples, [](const std::vector<double>& own) {
                     return summarise(own, 0).spread > kLargestSteadySpread;
                   });
    return *entries[winner];
  }

  Candidates& candidates_;
  SearchClock& clock_ = candidates_.clock;
  const SearchRequest& request_ = candidates_.request;
  const Budget& budget_ = request_.effort == Tune::exhaustive ? kDeep : kQuick;
};

}  // namespace

const Entry& race(Candidates& candidates, Entry& by_rule, Choice& choice) {
  return Race(candidates).run(by_rule, choice);
}

}  // namespace fkq
