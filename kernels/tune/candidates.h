// The plans that one search tries: building and checking each, and the evidence of what became of it.
#pragma once

#include <cmath>
#include <deque>

#include "kernels/runtime/built_plan.h"
#include "kernels/tune/check.h"
#include "kernels/tune/routes.h"
#include "kernels/tune/search_clock.h"
#include "kernels/tune/stopwatch.h"

namespace fkq {

class Candidates {
 public:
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

  Candidates(const Device& device, Stream& stream, const SearchRequest& request, const Announce& announce);

  std::vector<Settings> proposals_of(const Route& route, Tune effort);
  /// Null if the plan was tried before or is rejected.
  Entry* build_and_check(const Route* route, Plan plan);
  Entry* find(const Plan& plan);
  Entry& add(const Route* route, Plan plan, std::string rejected = {});
  /// Runs `action`, and turns a failure into the entry's rejection unless it is not the candidate's alone.
  void guarded(Entry& entry, const std::function<void()>& action);
  [[nodiscard]] const Route* route_of(const Plan& plan) const;

  const Device& device;
  Stream& stream;
  const SearchRequest& request;
  SearchClock clock;
  const std::vector<Route> routes;
  Stopwatch stopwatch;
  const Check check;
  /// In the order in which they were tried.
  std::deque<Entry> entries;
  bool lacked_memory = false;
  /// For a candidate that would fit on an empty device.
  bool lacked_free_memory = false;

 private:
  bool is_banned(const Route* route, const Plan& plan);
};

}  // namespace fkq
