// The tuned plans that a problem with no tuned choice of its own may try.
#pragma once

#include <span>

#include "kernels/plan/record.h"

namespace fkq {

struct Loan {
  /// Whether `taken` is this plan, with the settings that a library has chosen if it has none.
  [[nodiscard]] bool gives(const Plan& taken) const;

  Plan plan;
  /// The key of the problem for which it was tuned.
  std::string lender;
  Origin source = Origin::borrowed;
};

struct Loans {
  /// See `Choice::offered`. Empty if there is no offer.
  [[nodiscard]] std::string stamp() const;

  /// In order: the problem's own plan on the same model under other libraries, and that of the nearest size.
  std::vector<Loan> offers;
  /// Another size of the problem's bucket is tuned in this very environment.
  bool is_bucket_tuned = false;
};

/// Whether both have the same restatements and kernel. What follows the kernel may differ with the size.
bool is_same_kernel(const Plan& one, const Plan& other);
bool is_forbidden(std::span<const Candidate> bans, const Plan& plan);

/// The bans among `records` that hold for a problem here. A person's holds under any libraries.
std::vector<Candidate> bans_for(const Problem& problem, const Environment& environment,
                                std::span<const Record> records);

/// From the records of the problem's `related_keys`. No plan is on offer that has lapsed, or that is banned for the
/// problem or for its lender. A deterministic problem is offered nothing but its own pin.
Loans loans_for(const Problem& problem, const Environment& environment, const std::vector<FamilyInfo>& families,
                std::span<const Record> records);

}  // namespace fkq
