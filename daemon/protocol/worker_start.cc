#include "daemon/protocol/worker_start.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "daemon/system/process.h"
#include "daemon/system/running_time.h"
#include "daemon/system/socket.h"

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

WorkerAnswer ask_worker(const DeviceName& device, const char* role, std::chrono::seconds limit,
                        const std::optional<Instruction>& instruction, const Files& files) {
  const File log = File::in_memory();
  auto [worker, socket, frames] = start_worker(device, role, log);
  if (instruction) static_cast<void>(send_some(socket, frames.send(encode(*instruction), !files.empty()), files));
  WorkerAnswer answer;
  std::string received;
  Files unwanted;
  pollfd state{.fd = socket.get(), .events = POLLIN};
  RunningTime time;
  bool is_late = false;
  while (!answer.report && !is_late) {
    if (poll(&state, 1, RunningTime::kTick.count()) <= 0) {
      is_late = time.advance(worker) >= limit;
      continue;
    }
    if (!receive_some(socket, received, unwanted)) break;
    if (const auto message = frames.take(received)) answer.report = decode_report(*message);
  }
  int status = 0;
  kill(worker, SIGKILL);
  TEMP_FAILURE_RETRY(waitpid(worker, &status, 0));
  answer.end = is_late ? fmt::format("hung for {} s", limit.count()) : describe_exit(status);
  answer.said = log.read_at(0, std::min<std::int64_t>(log.size(), 1024));
  answer.said.resize(std::min(answer.said.find('\n'), answer.said.size()));
  return answer;
}

}  // namespace fkq
