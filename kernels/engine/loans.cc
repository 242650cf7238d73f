#include "kernels/engine/loans.h"

#include <algorithm>

#include "kernels/plan/range.h"
#include "kernels/problem/key.h"

namespace fkq {
namespace {

/// A library tailors its tiles to each size. Borrowed ones were 4% slower than those on average, and up to a third.
/// So a search's settings are lent only if they gained this much over the library's own.
constexpr double kGainWorthLending = 1.15;

bool is_close_to_library_default(const Choice& choice) {
  if (choice.is_pinned || !choice.library || !choice.library->time_us) return false;
  const bool is_same_library = choice.library->plan.find(choice.plan.kernel.family + '(') != std::string::npos;
  return is_same_library && *choice.library->time_us < kGainWorthLending * choice.time_us;
}

Loan loan_from(const Record& record, Origin source) {
  Loan loan{record.tuning.choice.plan, key_of(record.problem), source};
  loan.plan.kernel.compiled.clear();
  if (source == Origin::borrowed && is_close_to_library_default(record.tuning.choice))
    loan.plan.kernel.settings.clear();
  return loan;
}

}  // namespace

bool Loan::gives(const Plan& taken) const {
  if (!plan.kernel.settings.empty()) return is_same_kernel(plan, taken);
  return plan.restatements == taken.restatements && plan.kernel.family == taken.kernel.family;
}

std::string Loans::stamp() const {
  std::string text;
  for (const Loan& loan : offers)
    text.append(name_of(loan.source)).append(describe(loan.plan)).append(loan.plan.kernel.plugin);
  return offers.empty() ? "" : key_of(text);
}

bool is_same_kernel(const Plan& one, const Plan& other) {
  return one.restatements == other.restatements && one.kernel.family == other.kernel.family &&
         one.kernel.settings == other.kernel.settings;
}

bool is_forbidden(std::span<const Candidate> bans, const Plan& plan) {
  return std::ranges::any_of(bans, [&](const Candidate& ban) { return forbids(ban, plan); });
}

std::vector<Candidate> bans_for(const Problem& problem, const Environment& environment,
                                std::span<const Record> records) {
  std::vector<Candidate> bans;
  for (const Record& record : records) {
    if (record.bans.empty() || record.problem != problem || !is_same_model(record.environment, environment)) continue;
    std::ranges::copy_if(record.bans, std::back_inserter(bans),
                         [&](const Candidate& ban) { return !is_for_fault(ban) || record.environment == environment; });
  }
  return bans;
}

Loans loans_for(const Problem& problem, const Environment& environment, const std::vector<FamilyInfo>& families,
                std::span<const Record> records) {
  std::vector<const Record*> usable;
  for (const Record& record : records) {
    const Choice& choice = record.tuning.choice;
    if (choice.is_tuned() && choice.why_unused.empty() && choice.is_current(families) && choice.may_serve(problem) &&
        is_same_model(record.environment, environment) &&
        !is_forbidden(bans_for(record.problem, environment, records), choice.plan)) {
      usable.push_back(&record);
    }
  }
  std::ranges::stable_sort(
      usable, [](const Record* one, const Record* other) { return one->tuning.choice.outranks(other->tuning.choice); });

  Loans loans;
  const auto elsewhere = std::ranges::find_if(
      usable, [&](const Record* record) { return record->problem == problem && record->environment != environment; });
  if (elsewhere != usable.end()) {
    const bool is_pinned = (*elsewhere)->tuning.choice.is_pinned;
    loans.offers.push_back(loan_from(**elsewhere, is_pinned ? Origin::pinned : Origin::stored));
  }
  if (problem.deterministic || usable.empty()) return loans;

  const RangeEntry own = entry_of(problem, environment);
  std::vector<RangeEntry> entries(usable.size());
  std::ranges::transform(usable, entries.begin(), [](const Record* record) { return entry_of(*record); });
  const std::vector<Candidate> bans = bans_for(problem, environment, records);
  for (const std::size_t place : rank_lenders(problem.op, own, entries)) {
    const Record& lender = *usable[place];
    if (is_forbidden(bans, lender.tuning.choice.plan)) continue;
    loans.offers.push_back(loan_from(lender, Origin::borrowed));
    loans.is_bucket_tuned =
        lender.environment == environment && entries[place].position.bucket() == own.position.bucket();
    break;
  }
  return loans;
}

}  // namespace fkq
