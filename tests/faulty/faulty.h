// A kernel family that misbehaves on request, for workers that tests put beside a copy of fkqd.
#pragma once

#include "kernels/runtime/family.h"

namespace fkq::test {

/// The family "faulty" gives right answers through `direct`, so it passes the check. But a job with alpha 666 makes it
/// write out of bounds, and one with 667 hang. If the job's k is 66 or 67, its first candidate does so whatever alpha
/// is. Each such fault adds a line to the file $FKQ_FAULT_LOG. The candidate whose number is in the file
/// $FKQ_STALE_FLAG does not build. With $FKQ_SLOW_LAUNCHES set it is the rule's pick for every problem, and each launch
/// sleeps briefly, so that merging pays even on a CPU.
std::unique_ptr<KernelFamily> make_faulty(std::unique_ptr<KernelFamily> direct);

}  // namespace fkq::test
