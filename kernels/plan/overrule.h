// Changing a choice by hand, without a new search.
#pragma once

#include "kernels/plan/choice.h"

namespace fkq {

/// Among those that were timed and are not rejected.
std::optional<Plan> fastest_plan(const std::vector<Candidate>& evidence);

/// Makes the plan of `checked`, a pick that has just passed the check, that of `tuning`. Its evidence stays, and gives
/// the new choice its time, if the search took one.
void replace_plan(Tuning& tuning, const Tuning& checked, bool pins);

}  // namespace fkq
