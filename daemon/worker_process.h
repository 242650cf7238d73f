// One running worker, as the daemon sees it.
#pragma once

#include <sys/types.h>

#include <optional>

#include "daemon/link.h"
#include "daemon/protocol/worker_messages.h"

namespace fkq {

struct DeviceName {
  std::string kind;
  int index = 0;

  /// Takes "cpu", "cuda" and "cuda:1". Fails with `Code::invalid_job`.
  static DeviceName parse(std::string_view text);
  [[nodiscard]] std::string text() const;
  /// The worker program for this kind of device.
  [[nodiscard]] std::filesystem::path program() const;
};

/// Destroying it kills the worker.
class WorkerProcess {
 public:
  struct Events {
    /// Every report but `Broken`. It must not destroy the process.
    std::function<void(Report)> on_report;
    /// The worker is gone, with the reason. Nothing follows; it may destroy the process.
    std::function<void(const std::string&)> on_lost;
  };

  /// `role` is "serve" or "search". Instructions may be sent at once: the worker reads them when it is ready.
  WorkerProcess(EventLoop& loop, const DeviceName& device, const char* role, Events events);
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  ~WorkerProcess();

  void send(const Instruction& instruction, Files files = {}) { link_->send(frame(instruction), std::move(files)); }
  /// Ends the worker unless this is called again, or `clear_deadline` is, within `limit`.
  void set_deadline(std::chrono::seconds limit);
  void clear_deadline() { deadline_.cancel(); }
  [[nodiscard]] pid_t pid() const { return pid_; }

 private:
  void read_reports();
  int reap();
  void lose(const std::string& reason);

  Events events_;
  pid_t pid_ = 0;
  std::optional<Link> link_;
  Timer deadline_;
};

/// How long a worker may take over one launch, or over building it, before it counts as hung. Generous: it allows for
/// `direct`, and for loading the libraries from a cold disk.
std::chrono::seconds deadline_for(const DeviceName& device, const Problem& problem);

}  // namespace fkq
