#include "kernels/engine/outcome.h"

#include <algorithm>
#include <utility>

namespace fkq {

std::string why_hint_failed(const Tuning& answer) { return answer.evidence.at(0).rejected; }

void mark_checked(Choice& choice, const Tuning& answer) {
  choice.plan = answer.choice.plan;
  choice.is_checked = true;
  choice.check_version = kCheckVersion;
  choice.why_unused.clear();
}

bool has_failed_for_good(const Choice& choice, const Tuning& answer) {
  const Candidate& hint = answer.evidence.at(0);
  const bool has_passed_before = choice.is_checked && choice.check_version >= kCheckVersion;
  return hint.is_wrong || is_for_fault(hint) || !(has_passed_before || choice.is_pinned);
}

void note_loans(const Attempt& attempt, Tuning& answer) {
  Choice& choice = answer.choice;
  choice.offered = attempt.loans.stamp();
  choice.is_bucket_tuned = attempt.loans.is_bucket_tuned;
  if (attempt.request.hint && why_hint_failed(answer).empty()) return;
  const auto taken =
      std::ranges::find_if(attempt.loans.offers, [&](const Loan& loan) { return loan.gives(choice.plan); });
  if (taken == attempt.loans.offers.end()) return;
  choice.lender = taken->lender;
  choice.lent_as = taken->source;
}

bool takes_precedence(const Choice& earlier, const Choice& fresh) {
  return earlier.is_pinned || (earlier.effort > fresh.effort && !(earlier.is_outdated && fresh.searched()));
}

bool outlasts(const Choice& stored, const Choice& fresh, const std::vector<FamilyInfo>& families) {
  if (stored.is_pinned) return true;
  if (!stored.searched()) return false;
  if (!stored.is_current(families)) return !fresh.searched();
  return stored.effort >= fresh.effort;
}

Origin origin_of(const Choice& choice, bool was_made_for_this_job) {
  if (choice.is_pinned) return Origin::pinned;
  if (!choice.searched()) return choice.lender.empty() ? Origin::heuristic : choice.lent_as;
  return was_made_for_this_job ? Origin::searched : Origin::stored;
}

std::optional<Plan> fastest_plan(const std::vector<Candidate>& evidence) {
  const Candidate* fastest = nullptr;
  for (const Candidate& candidate : evidence) {
    if (!candidate.time_us || !candidate.rejected.empty()) continue;
    if (fastest == nullptr || *candidate.time_us < *fastest->time_us) fastest = &candidate;
  }
  return fastest != nullptr ? std::optional(parse_plan(fastest->plan)) : std::nullopt;
}

void replace_plan(Tuning& tuning, const Tuning& checked, bool pins) {
  std::vector<Candidate>& evidence = tuning.evidence;
  for (const Candidate& tried : checked.evidence) {
    const auto known = std::ranges::find(evidence, tried.plan, &Candidate::plan);
    if (known == evidence.end()) {
      evidence.push_back(tried);
    } else if (known->rejected != tried.rejected || known->plugin != tried.plugin) {
      *known = tried;
    }
  }
  const auto time_us = std::ranges::find(evidence, describe(checked.choice.plan), &Candidate::plan)->time_us;

  const Choice before = std::exchange(tuning.choice, checked.choice);
  Choice& choice = tuning.choice;
  choice.is_pinned = pins;
  choice.library = before.library;
  if (pins || time_us) std::erase_if(choice.versions, [](const Setting& used) { return used.name == kRuleName; });
  if (!time_us) return;
  choice.effort = std::max(before.effort, Tune::now);
  choice.time_us = *time_us;
  // A search times the rule's pick first.
  choice.default_us =
      *std::ranges::find_if(evidence, [](const Candidate& one) { return one.time_us.has_value(); })->time_us;
  choice.noisy = before.noisy;
  choice.seconds_spent = before.seconds_spent;
  choice.raced = before.raced;
  choice.is_incomplete = before.is_incomplete;
}

}  // namespace fkq
