// Starting a worker, with its socket and its shared memory.
#pragma once

#include <sys/types.h>

#include "daemon/protocol/device_name.h"
#include "daemon/protocol/frames.h"

namespace fkq {

/// The descriptors on which a worker finds them.
inline constexpr int kWorkerSocket = 3;
inline constexpr int kWorkerMemory = 4;

struct StartedWorker {
  pid_t pid = 0;
  File socket;
  Frames frames;
};

/// Its standard error is `log`, or else ours.
StartedWorker start_worker(const DeviceName& device, const char* role, const File& log = {});

}  // namespace fkq
