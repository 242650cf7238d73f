// The plan that won for a problem in an environment, and why.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kernels/plan/environment.h"
#include "kernels/plan/plan.h"
#include "kernels/plan/result.h"

namespace boost::json {
class value;
}

namespace fkq {

/// The version of the rule that picks a plan without a search. It stands among the family versions of such a pick.
inline constexpr std::string_view kRuleName = "rule";
inline constexpr int kRuleVersion = 2;

/// The version of the check. Raise it when the check gets stricter: stored choices are then checked again.
inline constexpr int kCheckVersion = 2;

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
  /// It ran, and failed the check.
  bool is_wrong = false;
  /// See `FamilyInfo::plugin`.
  std::string plugin;

  bool operator==(const Candidate&) const = default;
};

/// The reason for a ban starts with this if the candidate brought a worker down.
inline constexpr std::string_view kBannedForFault = "banned: ";

/// Such a ban may say more about the host than about the kernel, so it stays on that host.
bool is_for_fault(const Candidate& ban);

/// A kernel that has brought a worker down gets no second chance behind other copies. Any other ban is of one plan.
bool forbids(const Candidate& ban, const Plan& plan);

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
  /// The finalists' times scattered, or the device was throttled or shared even after retakes.
  bool noisy = false;
  double seconds_spent = 0;
  /// Seconds since 1970.
  std::int64_t chosen_at = 0;
  /// The two bounds behind the floor. Choices of fkq's first release lack them.
  double memory_us = 0;
  double arithmetic_us = 0;
  /// What a program gets from the vendor's library without tuning. Searches only, and only where there is such a plan.
  std::optional<Candidate> library;
  /// The plugins that were loaded when it was searched.
  std::vector<std::string> raced;
  /// A person chose the plan, and no search replaces it.
  bool is_pinned = false;
  /// False for an imported choice until its plan has passed the check on this host.
  bool is_checked = true;
  /// Of the check that its plan last passed. A record without one has 1.
  int check_version = kCheckVersion;
  /// Why its plan last failed to build or to pass the check on this host. Empty once it has passed again.
  std::string why_unused;
  /// That failure will not pass, so the plan is not tried again.
  bool is_rejected = false;
  /// A lack of memory, or a kill from outside, kept a candidate out of the search.
  bool is_incomplete = false;
  /// A new search may do better: a plugin has come or changed, or the last one was incomplete. It is not stored.
  bool is_outdated = false;
  /// For an unsearched choice that has the plan of a tuned one: that one's key. It is the problem's own key if the
  /// plan was tuned under other libraries.
  std::string lender;
  /// The source that its jobs then report.
  Origin lent_as = Origin::borrowed;
  /// Stands for the tuned plans that were on offer when an unsearched choice was made. It lapses when they change.
  std::string offered;
  /// Another size of its bucket is tuned, so it gets no idle search. It is not stored.
  bool is_bucket_tuned = false;

  [[nodiscard]] bool searched() const { return effort != Tune::off; }
  /// It cost a search or a person's decision.
  [[nodiscard]] bool is_tuned() const { return searched() || is_pinned; }
  /// No job runs on it until it has passed the check.
  [[nodiscard]] bool needs_check() const { return !is_checked || check_version < kCheckVersion || !why_unused.empty(); }
  /// Whether a job that asks for `wanted` need not search.
  [[nodiscard]] bool satisfies(Tune wanted) const {
    return is_pinned || wanted == Tune::off || (effort >= wanted && !is_outdated);
  }
  /// A deterministic problem takes a plan from elsewhere only as a pin.
  [[nodiscard]] bool may_serve(const Problem& problem) const { return is_pinned || !problem.deterministic; }
  /// False if it has lapsed: a family that it uses has changed, or its plan is rejected.
  [[nodiscard]] bool is_current(const std::vector<FamilyInfo>& families) const;
  [[nodiscard]] bool has_missed_a_plugin(const Problem& problem, const std::vector<FamilyInfo>& families) const;
  /// A pin goes first, and of two pins the later. Otherwise the deeper search does, and then the later one.
  [[nodiscard]] bool outranks(const Choice& other) const;
};

using ChoicePtr = std::shared_ptr<const Choice>;

struct SearchRequest {
  Problem problem;
  /// `off` takes the first plan by rule that passes the check, and times nothing. So does a deterministic problem.
  Tune effort = Tune::off;
  /// A plan to try before the rule's: a pin, an import, or that of the problem's plain twin.
  std::optional<Plan> hint;
  /// Candidates that must not run, with the reasons.
  std::vector<Candidate> banned;
  /// How many of the processes that hold the device are fkq's.
  int own_processes = 1;
  /// Plans that have won before, such as with other libraries. A search races them, however short its time.
  std::vector<Plan> earlier_winners;
  /// Plans to try, in this order, after the hint and before the rule's. A library's without settings gets its own.
  std::vector<Plan> fallbacks;
};

struct Tuning {
  Choice choice;
  std::vector<Candidate> evidence;
  /// A lack of free memory ruled the usual plan out, so the choice is good for now and not for keeping.
  bool is_temporary = false;
};

boost::json::value to_json(const Environment& environment);
boost::json::value to_json(const Choice& choice);
boost::json::value to_json(const Candidate& candidate);
Environment environment_from_json(const boost::json::value& value);
Choice choice_from_json(const boost::json::value& value);
Candidate candidate_from_json(const boost::json::value& value);

}  // namespace fkq
