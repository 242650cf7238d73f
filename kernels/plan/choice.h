// The plan that won for a problem in an environment, and why.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kernels/plan/plan.h"

namespace boost::json {
class value;
}

namespace fkq {

/// Everything outside a problem that its best plan depends on. Devices with equal environments share choices.
struct Environment {
  std::string model;
  /// Multiprocessors, or a CPU's threads.
  int units = 0;
  /// Such as "cuda 13.0, cublaslt 13.1.0, cudnn 9.19.0".
  std::string libraries;

  bool operator==(const Environment&) const = default;
};

std::string describe(const Environment& environment);

struct FamilyInfo {
  std::string name;
  /// Raise it when a stored plan would mean something else, or run differently enough to deserve a new search.
  int version = 1;
  std::string summary;
};

/// The version of the rule that picks a plan without a search. It stands among the family versions of such a pick.
inline constexpr std::string_view kRuleName = "rule";
inline constexpr int kRuleVersion = 1;

/// A plan in a choice has passed the check in that environment.
struct Choice {
  Plan plan;
  /// `now` or `exhaustive`; `off` for a pick by rule, which has no times.
  Tune effort = Tune::off;
  /// Of each family that the plan uses. The choice lapses when one changes.
  Settings versions;
  double time_us = 0;
  /// The time of the plan that the rule picks.
  double default_us = 0;
  double floor_us = 0;
  /// The device was throttled or shared while the finalists were timed, even after retakes.
  bool noisy = false;
  double seconds_spent = 0;
  /// Seconds since 1970.
  std::int64_t chosen_at = 0;

  [[nodiscard]] bool searched() const { return effort != Tune::off; }
  [[nodiscard]] bool is_current(const std::vector<FamilyInfo>& families) const;
};

/// What became of one plan that was tried.
struct Candidate {
  std::string plan;
  std::optional<double> time_us;
  /// The samples' interquartile range over their median. Finalists only.
  std::optional<double> spread;
  std::int64_t workspace = 0;
  /// The largest error on random data, over the products' root mean square.
  std::optional<double> error;
  /// Why it is out of the race. Empty if it passed the check.
  std::string rejected;
};

struct SearchRequest {
  Problem problem;
  /// `off` takes the first plan by rule that passes the check, and times nothing. So does a deterministic problem.
  Tune effort = Tune::off;
  /// A plan to try before the rule's, such as that of the problem's plain twin.
  std::optional<Plan> hint;
  /// Candidates that must not run, with the reasons.
  std::vector<Candidate> banned;
  /// How many of the processes that hold the device are fkq's.
  int own_processes = 1;
};

struct Tuning {
  Choice choice;
  std::vector<Candidate> evidence;
  /// A lack of free memory ruled the usual plan out, so the choice is good for now and not for keeping.
  bool is_makeshift = false;
};

boost::json::value to_json(const Environment& environment);
boost::json::value to_json(const Choice& choice);
boost::json::value to_json(const Candidate& candidate);
Choice choice_from_json(const boost::json::value& value);

}  // namespace fkq
