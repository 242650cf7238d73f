// One job given as flags.
#pragma once

#include "cli/fkq/commands/commands.h"
#include "kernels/base/json.h"
#include "kernels/operations/operation.h"

namespace fkq {

/// A flag for each key of a job, and for a GEMM `m`, `n` and `k`.
std::vector<JobKey> flag_specs(Op op);

/// Fails with `Code::invalid_job` on flags that contradict each other. What the values mean is left to the job parser.
json::object job_from_flags(Op op, const JobFlags& flags);

}  // namespace fkq
