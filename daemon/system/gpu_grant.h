// Which GPUs a process was given.
#pragma once

#include <string>

namespace fkq {

/// The variables that choose and number this process's GPUs, and the GPUs' device files that it may open, in words. The
/// files tell a scheduler's cgroups apart, in each of which a job sees its own card as number 0. Processes with equal
/// grants mean the same card by the same number. This does not load CUDA.
std::string gpu_grant();

}  // namespace fkq
