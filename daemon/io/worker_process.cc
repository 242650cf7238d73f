#include "daemon/io/worker_process.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <thread>

#include "daemon/system/process.h"

namespace fkq {
namespace {

constexpr std::chrono::minutes kLongestStart{2};

/// Whether a signal ended it that a faulty kernel does not raise.
bool was_killed(int status) {
  constexpr std::array kFaults = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS};
  return WIFSIGNALED(status) && std::ranges::count(kFaults, WTERMSIG(status)) == 0;
}

}  // namespace

WorkerProcess::WorkerProcess(EventLoop& loop, StartedWorker worker, Events events)
    : events_(std::move(events)), pid_(worker.pid), frames_(std::move(worker.frames)), deadline_(loop) {
  link_.emplace(loop, worker.socket, [this] { read_reports(); });
  poll_.emplace(loop, Poll::Hooks{[this] { return frames_.expects_more() && read_reports(); },
                                  [this] { return frames_.fall_asleep(); }, [this] { frames_.wake_up(); }});
  link_->want_input();
  set_deadline(kLongestStart);
}

WorkerProcess::~WorkerProcess() { reap(); }

void WorkerProcess::send(const Instruction& instruction, Files files) {
  std::string bytes = frames_.send(encode(instruction), !files.empty());
  if (!bytes.empty()) link_->send(std::move(bytes), std::move(files));
}

void WorkerProcess::abandon() {
  if (pid_ == 0) return;
  kill(pid_, SIGKILL);
  std::thread([pid = std::exchange(pid_, 0)] { TEMP_FAILURE_RETRY(waitpid(pid, nullptr, 0)); }).detach();
}

int WorkerProcess::reap() {
  int status = 0;
  if (pid_ == 0) return status;
  kill(pid_, SIGKILL);
  TEMP_FAILURE_RETRY(waitpid(pid_, &status, 0));
  pid_ = 0;
  return status;
}

void WorkerProcess::lose(const std::string& reason, bool has_hung) {
  const int status = reap();
  link_.reset();
  poll_.reset();
  deadline_.cancel();
  const auto on_lost = events_.on_lost;
  on_lost(reason.empty() ? Loss{"the worker " + describe_exit(status), was_killed(status), loading_}
                         : Loss{reason, false, loading_, has_hung});
}

void WorkerProcess::set_deadline(std::chrono::seconds limit) { watch_deadline(running_time_.now() + limit, limit); }

void WorkerProcess::watch_deadline(RunningTime::Duration deadline, std::chrono::seconds limit) {
  deadline_.set(RunningTime::kTick, [this, deadline, limit] {
    if (running_time_.advance(pid_) < deadline) return watch_deadline(deadline, limit);
    lose(fmt::format("the worker made no progress for {} s", limit.count()), true);
  });
}

/// Returns whether anything happened.
bool WorkerProcess::read_reports() {
  bool has_read = false;
  for (;; has_read = true) {
    std::optional<Report> report;
    try {
      if (const auto message = frames_.take(link_->received)) report = decode_report(*message);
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
      return true;
    }
    if (const auto* loading = std::get_if<Loading>(&*report)) {
      loading_ = loading->plugin;
    } else {
      events_.on_report(*std::move(report));
    }
  }
  if (link_->input_ended()) {
    lose({});
    return true;
  }
  link_->want_input();
  return has_read;
}

std::chrono::seconds time_allowed(const DeviceName& device, double flops, std::int64_t bytes) {
  const double slowest_flops = device.kind == "cpu" ? 1e8 : 2e10;
  constexpr double kSlowestBytes = 1e7;
  const double seconds = flops / slowest_flops + static_cast<double>(bytes) / kSlowestBytes;
  return std::chrono::seconds(static_cast<std::int64_t>(std::min(seconds, 86400.0)));
}

}  // namespace fkq
