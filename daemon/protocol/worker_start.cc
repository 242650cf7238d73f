#include "daemon/protocol/worker_start.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>

#include "daemon/protocol/process.h"

namespace fkq {
namespace {

/// So that giving the worker one of its descriptors cannot replace the source of another.
File out_of_the_way(const File& file) {
  return {fcntl(file.get(), F_DUPFD_CLOEXEC, kWorkerMemory + 1), Code::device_fault, "cannot start a worker"};
}

}  // namespace

StartedWorker start_worker(const DeviceName& device, const char* role, const File& log) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    fail_with_errno(Code::device_fault, "cannot make a socket for a worker");
  const File ours(ends[0], Code::internal, {});
  const File theirs(ends[1], Code::internal, {});
  const File memory = Frames::make_memory();
  StartedWorker worker{0, ours, Frames(memory, Frames::End::daemon)};
  std::map<int, File> descriptors = {{kWorkerSocket, out_of_the_way(theirs)}, {kWorkerMemory, out_of_the_way(memory)}};
  if (log) descriptors[STDERR_FILENO] = log;
  worker.pid = spawn({device.program().string(), role, device.argument()}, descriptors);
  return worker;
}

}  // namespace fkq
