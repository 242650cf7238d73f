#include "kernels/tune/search.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <ctime>
#include <deque>

#include "kernels/plan/result.h"
#include "kernels/runtime/built_plan.h"
#include "kernels/tune/check.h"
#include "kernels/tune/finals.h"
#include "kernels/tune/pause_watch.h"
#include "kernels/tune/routes.h"
#include "kernels/tune/select.h"
#include "kernels/tune/stopwatch.h"

namespace fkq {
namespace {

using Clock = std::chrono::steady_clock;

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
  return std::pair(route.plan.uses("lower"), route.plan.restatements.size());
}

/// A plugin is not asked again once this many of its kernels have brought a worker down on one problem.
constexpr int kMostFaults = 3;

/// Its second launch goes wrong if the first has written over an input, which in a job may be a resident weight.
class Repeated final : public Kernel {
 public:
  explicit Repeated(const Kernel& kernel) : kernel_(kernel) {}

  [[nodiscard]] std::int64_t workspace_bytes() const override { return kernel_.workspace_bytes(); }
  [[nodiscard]] std::int64_t prepared_bytes() const override { return kernel_.prepared_bytes(); }
  void prepare(Stream& stream, const Arguments& arguments) const override { kernel_.prepare(stream, arguments); }

  void launch(Stream& stream, const Arguments& arguments) const override {
    kernel_.launch(stream, arguments);
    kernel_.launch(stream, arguments);
  }

 private:
  const Kernel& kernel_;
};

struct Entry {
  Plan plan;
  const Route* route = nullptr;
  Candidate evidence;
  /// Null once rejected.
  std::unique_ptr<BuiltPlan> built;
  double check_seconds = 0;
  bool varied = false;

  [[nodiscard]] double time_us() const { return built ? evidence.time_us.value_or(INFINITY) : INFINITY; }
};

class Search {
 public:
  Search(const Device& device, Stream& stream, const SearchRequest& request, const Announce& announce)
      : device_(device),
        stream_(stream),
        request_(request),
        announce_(announce),
        problem_(request.problem),
        budget_(request.effort == Tune::exhaustive ? kDeep : kQuick),
        routes_(routes_for(device, problem_)),
        stopwatch_(stream, problem_, Stopwatch::sets_to_outgrow_cache(problem_, device.rates())),
        check_(device, stream, problem_, stopwatch_.first_set()) {
    if (request.effort != Tune::off) pauses_ = std::make_unique<PauseWatch>();
  }

  Tuning run() {
    Entry& by_rule = pick_by_rule();
    const bool is_temporary = lacked_memory_;
    Choice choice;
    if (request_.effort != Tune::off && !problem_.deterministic) choice.effort = std::max(request_.effort, Tune::now);
    const Entry* winner = &by_rule;
    if (choice.searched()) {
      screen(by_rule);
      explore();
      race_earlier_winners();
      refine();
      Entry* const library = race_library_default();
      winner = &decide(by_rule, library, choice);
      if (library != nullptr) choice.library = library->evidence;
      choice.is_incomplete = lacked_free_memory_;
    }
    Tuning tuning = conclude(*winner, std::move(choice));
    tuning.is_temporary = is_temporary;
    return tuning;
  }

 private:
  [[nodiscard]] Clock::duration paused() const { return pauses_ ? pauses_->paused() : Clock::duration(); }
  /// It stands still while the process is paused.
  [[nodiscard]] Clock::time_point now() const { return Clock::now() - paused(); }
  [[nodiscard]] double seconds_spent() const { return std::chrono::duration<double>(now() - start_).count(); }
  [[nodiscard]] bool has_time(double times = 1) const { return seconds_spent() < budget_.seconds * times; }

  [[nodiscard]] double best_us(const Route* route = nullptr) const {
    double best = INFINITY;
    for (const Entry& entry : entries_) {
      if (route == nullptr || entry.route == route) best = std::min(best, entry.time_us());
    }
    return best;
  }

  void take_turn(const std::string& candidate, bool is_timed = true) {
    const auto asked = now();
    if (announce_) announce_(candidate, is_timed);
    start_ += now() - asked;
  }

  /// Asking a library for candidates takes the host's time, not the device's.
  void give_device_back() { take_turn({}, false); }

  /// Runs `action`, and turns a failure into the entry's rejection unless it is not the candidate's alone.
  void guarded(Entry& entry, const std::function<void()>& action) {
    try {
      action();
    } catch (const Error& error) {
      if (error.code() == Code::device_fault) throw;
      // What a deterministic job runs must not depend on how much memory happens to be free.
      if (error.code() == Code::out_of_memory && problem_.deterministic) throw;
      if (error.code() == Code::out_of_memory) {
        lacked_memory_ = true;
        if (problem_.bytes() + entry.evidence.workspace < device_.memory_bytes()) lacked_free_memory_ = true;
      }
      stream_.wait();
      entry.evidence.rejected = Failure::of(error).message;
      entry.evidence.is_wrong = error.code() == Code::wrong_result;
      entry.built.reset();
    }
  }

  Entry* find_entry(const Plan& plan) {
    const auto found =
        std::ranges::find(entries_, describe(plan), [](const Entry& entry) { return entry.evidence.plan; });
    return found != entries_.end() ? &*found : nullptr;
  }

  Entry& add_entry(const Route* route, Plan plan, std::string rejected = {}) {
    Candidate evidence{.plan = describe(plan), .rejected = std::move(rejected), .plugin = plan.kernel.plugin};
    return entries_.emplace_back(Entry{std::move(plan), route, std::move(evidence)});
  }

  /// A plan that is banned stands in the evidence with the reason.
  bool is_banned(const Route* route, const Plan& plan) {
    const auto ban = std::ranges::find_if(request_.banned, [&](const Candidate& one) { return forbids(one, plan); });
    if (ban != request_.banned.end() && find_entry(plan) == nullptr) add_entry(route, plan, ban->rejected);
    return ban != request_.banned.end();
  }

  /// Stands for all that a route might have proposed.
  std::vector<Settings> reject(const Route& route, const std::string& reason) {
    if (find_entry(route.plan) == nullptr) add_entry(&route, route.plan, reason);
    return {};
  }

  /// A plugin may crash or hang even here, so its route is announced like a candidate.
  std::vector<Settings> proposals_of(const Route& route, Tune effort) {
    if (route.plan.kernel.plugin.empty()) return route.family->propose(stream_, route.kernel_problem, effort);
    if (effort == Tune::off && problem_.family != route.plan.kernel.family) return {};
    if (is_banned(&route, route.plan)) return {};
    const auto is_its_fault = [&](const Candidate& ban) {
      return ban.plugin == route.plan.kernel.plugin && is_for_fault(ban) &&
             parse_plan(ban.plan).kernel.family == route.plan.kernel.family;
    };
    if (std::ranges::count_if(request_.banned, is_its_fault) >= kMostFaults) {
      return reject(route, fmt::format("{} of its kernels brought a worker down", kMostFaults));
    }
    take_turn(describe(route.plan), false);
    try {
      return route.family->propose(stream_, route.kernel_problem, effort);
    } catch (const Error& error) {
      return reject(route, error.what());
    }
  }

  /// Builds and checks a plan. Null if it was tried before or is rejected.
  Entry* admit(const Route* route, Plan plan) {
    if (find_entry(plan) != nullptr || is_banned(route, plan)) return nullptr;
    Entry& entry = add_entry(route, std::move(plan));
    const std::string& name = entry.evidence.plan;
    take_turn(name, false);
    guarded(entry, [&] {
      entry.built = std::make_unique<BuiltPlan>(device_, stream_, problem_, entry.plan);
      entry.evidence.workspace = entry.built->workspace_bytes() + entry.built->prepared_bytes();
      const double started = seconds_spent();
      entry.evidence.error = check_.require_right(*entry.built, [&] { take_turn(name, false); });
      entry.check_seconds = seconds_spent() - started;
      if (!entry.plan.kernel.plugin.empty()) static_cast<void>(check_.require_right(Repeated(*entry.built)));
    });
    return entry.built ? &entry : nullptr;
  }

  [[nodiscard]] const Route* route_of(const Plan& plan) const {
    const auto route = std::ranges::find_if(routes_, [&](const Route& one) {
      return one.plan.restatements == plan.restatements && one.plan.kernel.family == plan.kernel.family;
    });
    return route != routes_.end() ? &*route : nullptr;
  }

  /// Only the hint's kernel is taken on trust: the rest must be one of this problem's routes.
  Entry* admit_hint(const Plan& hint) {
    const Route* const route = route_of(hint);
    if (route == nullptr) return add_entry(nullptr, hint, "it does not apply to this problem"), nullptr;
    Plan plan = route->with(hint.kernel.settings);
    plan.kernel.compiled = hint.kernel.compiled;
    return admit(route, std::move(plan));
  }

  Entry& pick_by_rule() {
    if (Entry* hinted = request_.hint ? admit_hint(*request_.hint) : nullptr) return *hinted;
    for (const Route& route : routes_) {
      for (Settings& settings : proposals_of(route, Tune::off)) {
        if (Entry* entry = admit(&route, route.with(std::move(settings)))) return *entry;
      }
    }
    const std::string subject = problem_.family.empty() ? "fkq" : "family " + problem_.family;
    if (entries_.empty()) fail(Code::unsupported, "{} has no plan for {}", subject, describe(problem_));
    const Candidate& first = entries_.front().evidence;
    fail(lacked_memory_ ? Code::out_of_memory : Code::unsupported,
         "{} has no plan that works for {}; {} was rejected: {}", subject, describe(problem_), first.plan,
         first.rejected);
  }

  /// Recording a series allocates and takes the host's time, so jobs are held up only once it is ready.
  Stopwatch::Series ready_series(const Entry& entry, int launches) {
    take_turn(entry.evidence.plan, false);
    Stopwatch::Series series = stopwatch_.series(*entry.built, launches);
    stream_.wait();
    take_turn(entry.evidence.plan);
    return series;
  }

  /// A sample that a pause fell into is taken again.
  [[nodiscard]] double sample(const Stopwatch::Series& series) const {
    constexpr int kMostRetakes = 3;
    for (int retakes = 0;; ++retakes) {
      const Clock::duration before = paused();
      const double microseconds = series.sample();
      if (paused() == before || retakes == kMostRetakes) return microseconds;
    }
  }

  void screen(Entry& entry) {
    guarded(entry, [&] {
      const double best = best_us();
      // A slow check may mean a very slow kernel, which should not hold the device for a whole series.
      if (constexpr double kSlowCheck = 5e-3; entry.check_seconds > kSlowCheck && std::isfinite(best)) {
        entry.evidence.time_us = sample(ready_series(entry, 1));
        if (entry.time_us() > 4 * best + kScreening.microseconds) return;
      }
      const double guess = std::isfinite(best) ? best : floor_us(problem_, device_.rates());
      const auto series = ready_series(entry, kScreening.launches(guess));
      const auto sample_again = [&] {
        if (*entry.evidence.time_us > kScreening.microseconds) take_turn(entry.evidence.plan);
        entry.evidence.time_us = std::min(*entry.evidence.time_us, sample(series));
      };
      // The first replay of a recording also sets it up, so a candidate that is anywhere near gets two more.
      entry.evidence.time_us = sample(series);
      if (entry.time_us() < 2 * best + kScreening.microseconds) {
        sample_again();
        sample_again();
      }
      give_device_back();
    });
  }

  void race(const Route& route, Settings settings) {
    if (Entry* entry = admit(&route, route.with(std::move(settings)))) screen(*entry);
  }

  /// Gives every route that could win a few kernels, then the routes that did well the rest of theirs.
  void explore() {
    std::vector<std::pair<const Route*, std::vector<Settings>>> opened;
    for (const Route& route : routes_) {
      const double best = best_us();
      // Its author wants to see a plugin's time, even where it cannot win.
      const bool is_plugins_own = !route.plan.kernel.plugin.empty() && route.plan.restatements.empty();
      const bool is_hopeless = route.bound_us > best || route.estimate_us > budget_.hopeless_estimate * best;
      if (!is_plugins_own && (is_hopeless || !has_time(kOvertime))) continue;
      give_device_back();
      auto& proposals = opened.emplace_back(&route, proposals_of(route, request_.effort)).second;
      const std::size_t opening = is_plugins_own ? kOpeningPluginKernels : kOpeningKernels;
      for (std::size_t i = 0; i < proposals.size() && (has_time(kOvertime) || (is_plugins_own && i == 0)); ++i) {
        // Rejected kernels do not use up the opening.
        if (i >= opening && (std::isfinite(best_us(&route)) || !has_time())) break;
        race(route, proposals[i]);
      }
    }
    std::ranges::stable_sort(opened, {}, [&](const auto& one) { return best_us(one.first); });
    for (auto& [route, proposals] : opened) {
      for (Settings& settings : proposals) {
        if (has_time() && best_us(route) < budget_.hopeless_time * best_us()) race(*route, std::move(settings));
      }
    }
  }

  void race_earlier_winners() {
    for (const Plan& plan : request_.earlier_winners) {
      if (const Route* route = route_of(plan)) race(*route, plan.kernel.settings);
    }
  }

  /// Tries the neighbours of the fastest candidates, for as long as that finds new ones.
  void refine() {
    constexpr double kWorthVarying = 1.15;
    while (has_time()) {
      Entry& good = *std::ranges::min_element(entries_, {}, [](const Entry& entry) {
        return entry.varied || entry.route == nullptr ? INFINITY : entry.time_us();
      });
      if (good.varied || good.route == nullptr || !(good.time_us() <= kWorthVarying * best_us())) return;
      good.varied = true;
      give_device_back();
      const Route& route = *good.route;
      for (Settings& settings :
           route.family->vary(stream_, route.kernel_problem, good.plan.kernel.settings, request_.effort)) {
        if (has_time()) race(route, std::move(settings));
      }
    }
  }

  /// The library's first proposal that runs, right or wrong. Null if it has none.
  Entry* race_library_default() {
    std::vector<const Route*> routes;
    for (const Route& route : routes_) {
      if (route.family->is_library()) routes.push_back(&route);
    }
    std::ranges::stable_sort(routes, {}, [](const Route* route) { return distance_from_plain_call(*route); });
    for (const Route* route : routes) {
      give_device_back();
      for (const Settings& settings : proposals_of(*route, Tune::off)) {
        race(*route, settings);
        Entry* const entry = find_entry(route->with(settings));
        if (entry->built || entry->evidence.is_wrong) return entry;
      }
    }
    return nullptr;
  }

  /// The default, then the fastest others that screening cannot tell from the best, and the library's for comparison.
  std::vector<Entry*> shortlist(Entry& by_rule, Entry* library) {
    constexpr double kScreeningError = 1.2;
    std::vector<Entry*> others;
    for (Entry& entry : entries_) {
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
      guarded(*entry, [&] {
        const int launches = kFinal.launches(entry->time_us());
        const auto series = std::make_shared<Stopwatch::Series>(ready_series(*entry, launches));
        series->replay();
        stream_.wait();
        samplers.emplace_back([this, series, entry] {
          take_turn(entry->evidence.plan);
          return sample(*series);
        });
        entries.push_back(entry);
        round_us += launches * entry->time_us();
      });
    }
    if (entries.empty()) fail(Code::out_of_memory, "no plan could be timed: {}", by_rule.evidence.rejected);

    const int rounds = static_cast<int>(std::clamp<double>(budget_.seconds * 1e6 / round_us, 3, budget_.rounds));
    const auto conditions = [&] { return give_device_back(), device_.conditions(); };
    const Finals finals = run_finals(samplers, rounds, conditions, request_.own_processes);
    give_device_back();
    std::vector<Finalist> finalists;
    for (Entry* entry : entries) {
      const Finalist& result =
          finalists.emplace_back(summarise(finals.samples[finalists.size()], entry->evidence.workspace));
      entry->evidence.time_us = result.median_us;
      entry->evidence.spread = result.spread;
    }
    const std::size_t winner = select_winner(finalists);
    choice.time_us = finalists[winner].median_us;
    choice.default_us = finalists.front().median_us;
    choice.noisy = finals.noisy;
    return *entries[winner];
  }

  [[nodiscard]] Tuning conclude(const Entry& winner, Choice choice) const {
    choice.plan = winner.plan;
    choice.plan.kernel.compiled = winner.built->compiled();
    for (const FamilyInfo& family : device_.registry().families()) {
      const bool copies = family.name == kMapFamily && !choice.plan.restatements.empty();
      if (copies || choice.plan.uses(family.name)) choice.versions.push_back({family.name, family.version});
      const bool has_raced = choice.searched() && family.is_plugin_for(problem_);
      if (has_raced && std::ranges::count(choice.raced, family.plugin) == 0) choice.raced.push_back(family.plugin);
    }
    if (!choice.searched()) choice.versions.push_back({std::string(kRuleName), kRuleVersion});
    choice.floor_us = floor_us(problem_, device_.rates());
    choice.memory_us = memory_us(problem_, device_.rates());
    choice.arithmetic_us = arithmetic_us(problem_, device_.rates());
    choice.seconds_spent = seconds_spent();
    choice.chosen_at = std::time(nullptr);
    Tuning tuning{std::move(choice)};
    for (const Entry& entry : entries_) tuning.evidence.push_back(entry.evidence);
    return tuning;
  }

  Clock::time_point start_ = Clock::now();
  const Device& device_;
  Stream& stream_;
  const SearchRequest& request_;
  const Announce& announce_;
  const Problem& problem_;
  const Budget& budget_;
  std::vector<Route> routes_;
  Stopwatch stopwatch_;
  Check check_;
  std::deque<Entry> entries_;
  /// Null where nothing is timed.
  std::unique_ptr<PauseWatch> pauses_;
  bool lacked_memory_ = false;
  /// For a candidate that would fit on an empty device.
  bool lacked_free_memory_ = false;
};

}  // namespace

Tuning search(const Device& device, Stream& stream, const SearchRequest& request, const Announce& announce) {
  return Search(device, stream, request, announce).run();
}

}  // namespace fkq
