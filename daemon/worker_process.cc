#include "daemon/worker_process.h"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <csignal>

#include "daemon/protocol/places.h"
#include "daemon/protocol/process.h"
#include "kernels/plan/floor.h"

namespace fkq {

DeviceName DeviceName::parse(std::string_view text) {
  const std::string word = fold_spelling(text);
  if (word == "cpu" || word == "cuda") return {word};
  if (constexpr std::string_view kPrefix = "cuda:"; word.starts_with(kPrefix)) {
    int index = -1;
    const char* const end = word.data() + word.size();
    if (std::from_chars(word.data() + kPrefix.size(), end, index).ptr == end && index >= 0) return {"cuda", index};
  }
  fail(Code::invalid_job, "device is \"{:.64}\", but must be cpu, or cuda and a number as in cuda:0", text);
}

std::string DeviceName::text() const { return kind == "cpu" ? kind : fmt::format("{}:{}", kind, index); }

std::filesystem::path DeviceName::program() const { return sibling_program(("fkq-worker-" + kind).c_str()); }

WorkerProcess::WorkerProcess(EventLoop& loop, const DeviceName& device, const char* role, Events events)
    : events_(std::move(events)), deadline_(loop) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    fail_with_errno(Code::device_fault, "cannot make a socket for a worker");
  }
  const File ours(ends[0], Code::internal, {});
  const File theirs(ends[1], Code::internal, {});
  link_.emplace(loop, ours, [this] { read_reports(); });
  pid_ = spawn({device.program().string(), role, std::to_string(device.index)}, {{kWorkerSocket, theirs}});
  link_->want_input();
}

WorkerProcess::~WorkerProcess() { reap(); }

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
  on_lost(reason.empty() ? "the worker " + describe_exit(status) : reason);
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

std::chrono::seconds deadline_for(const DeviceName& device, const Problem& problem) {
  const double slowest_flops = device.kind == "cpu" ? 1e8 : 2e10;
  constexpr double kSlowestBytes = 1e7;
  const double seconds = 120 + flops(problem) / slowest_flops + static_cast<double>(problem.bytes()) / kSlowestBytes;
  return std::chrono::seconds(static_cast<std::int64_t>(std::min(seconds, 86400.0)));
}

}  // namespace fkq
