// Moving a job's tensors between their sources and the device.
#pragma once

#include "daemon/protocol/file.h"
#include "kernels/problem/job.h"
#include "kernels/runtime/device.h"

namespace fkq {

/// Refuses a factor that is declared 2:4 and is not.
Buffer stage_input(Stream& stream, const Work& work, int role, const Files& files);

void deliver_output(Stream& stream, const Buffer& output, std::int64_t bytes, const File& destination);

}  // namespace fkq
