// Timing candidates against the rule's pick, for as long as the effort allows.
#pragma once

#include "kernels/tune/candidates.h"

namespace fkq {

/// Returns the winner, and sets the times of `choice` and what it says of the library's default.
const Candidates::Entry& race(Candidates& candidates, Candidates::Entry& by_rule, Choice& choice);

}  // namespace fkq
