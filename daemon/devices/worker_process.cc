#include "daemon/devices/worker_process.h"


#include <sys/wait.h>
#include <unistd.h>



#include <csignal>

#include "daemon/protocol/process.h"
#include "daemon/protocol/socket.h"

namespace fkq {

WorkerProcess::WorkerProcess(EventLoop& loop, const DeviceName& device, const char* role, Events events)
    : events_(std::move(events)), deadline_(loop) {
  const auto [ours, theirs] = socket_pair();
  link_.emplace(loop, ours, [this] { read_reports(); });
  pid_ = spawn({device.program().string(), role, device.argument()}, {{kWorkerSocket, theirs}});
  link_->want_input();
}

WorkerProcess::~WorkerProcess() { reap(); }

void WorkerProcess::post(const Instruction& instruction, Files files) {
  if (files.empty()) {
    posted_ += frame(instruction);
    return;
  }
  flush();
  link_->send(frame(instruction), std::move(files));
}

void WorkerProcess::flush() {
  if (!posted_.empty()) link_->send(std::exchange(posted_, {}));
}

int WorkerProcess::reap() {
  int status = 0;
  if (pid_ == 0) return status;
  kill(pid_, SIGKILL);
  TEMP_FAILURE_RETRY(waitpid(pid_, &status, 0));
  pid_ = 0;
  return status;
}

void WorkerProcess::lose(const std::string& reason) {
  const int status = reap();
  link_.reset();
  deadline_.cancel();
  const auto on_lost = events_.on_lost;
  const bool was_killed = WIFSIGNALED(status) && (WTERMSIG(status) == SIGKILL || WTERMSIG(status) == SIGTERM);
  on_lost(reason.empty() ? Loss{"the worker " + describe_exit(status), was_killed} : Loss{reason});
}

void WorkerProcess::set_deadline(std::chrono::seconds limit) {
  deadline_.set(limit, [this, limit] { lose(fmt::format("the worker made no progress for {} s", limit.count())); });
}

void WorkerProcess::read_reports() {
  for (;;) {
    std::optional<Report> report;
    try {
      report = take_report(link_->received);
    } catch (const Error& error) {
      report = Broken{error.what()};
    }
    if (!report) break;
    if (const auto* hello = std::get_if<Hello>(&*report); hello != nullptr && hello->version != FKQ_VERSION) {
      report =
          Broken{fmt::format("the worker is version {}, but fkqd is {}: restart fkqd", hello->version, FKQ_VERSION)};
    }
    if (const auto* broken = std::get_if<Broken>(&*report)) {
      lose(broken->reason);
      return;
    }
    events_.on_report(*std::move(report));
  }
  if (link_->input_ended()) {
    lose({});
  } else {
    link_->want_input();
  }
}

std::chrono::seconds time_allowed(const DeviceName& device, double flops, std::int64_t bytes) {
  const double slowest_flops = device.kind == "cpu" ? 1e8 : 2e10;
  constexpr double kSlowestBytes = 1e7;
  const double seconds = flops / slowest_flops + static_cast<double>(bytes) / kSlowestBytes;
  return std::chrono::seconds(static_cast<std::int64_t>(std::min(seconds, 86400.0)));
}

}  // namespace fkq
