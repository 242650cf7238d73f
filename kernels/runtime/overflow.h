// Noticing an integer sum that the output cannot hold.
#pragma once

#include "kernels/runtime/family.h"

namespace fkq {

/// Call it after a launch. Fails with `Code::invalid_job` if the output is int32 and one of its sums did not fit.
/// It waits for the stream if the problem has so many terms that this can happen, and otherwise does nothing.
void require_sums_fit(Stream& stream, const Problem& problem, const Arguments& arguments);

}  // namespace fkq
