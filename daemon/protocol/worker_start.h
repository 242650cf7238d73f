// Starting a worker, with its socket and its shared memory.
#pragma once

#include <sys/types.h>

#include <chrono>

#include "daemon/protocol/frames.h"
#include "daemon/protocol/worker_messages.h"
#include "daemon/system/device_name.h"

namespace fkq {

/// The descriptors on which a worker finds them.
inline constexpr int kWorkerSocket = 3;
inline constexpr int kWorkerMemory = 4;

struct StartedWorker {
  pid_t pid = 0;
  File socket;
  Frames frames;
};

/// daemon/worker/worker.h lists the roles. Its standard error is `log`, or else ours.
StartedWorker start_worker(const DeviceName& device, const char* role, const File& log = {});

struct WorkerAnswer {
  std::optional<Report> report;
  /// Without a report: such as "exited with status 1", and the first line of its standard error.
  std::string end;
  std::string said;
};

/// Starts a worker, waits for its first report, and ends it.
WorkerAnswer ask_worker(const DeviceName& device, const char* role, std::chrono::seconds limit,
                        const std::optional<Instruction>& instruction = {}, const Files& files = {});

}  // namespace fkq
