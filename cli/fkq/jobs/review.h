// Looking at a job's result: `--print` and `--check`.
#pragma once

#include "cli/fkq/jobs/outgoing_job.h"

namespace fkq {

/// The values as nested lists.
json::value values_as_json(const StoredTensor& tensor);
/// The values as NumPy would show them: a large tensor by its corners.
std::string values_as_text(const StoredTensor& tensor);

/// Compares the result with float64 sums made here: every output, or an even spread where that would take long.
/// Returns {"passed", "compared", "outputs", "wrong", "largest_error"}.
json::object check_result(const OutgoingJob& outgoing);

}  // namespace fkq
