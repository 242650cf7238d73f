// One running worker, as the daemon sees it.
#pragma once

#include <sys/types.h>

#include <optional>

#include "daemon/io/link.h"
#include "daemon/protocol/worker_messages.h"
#include "daemon/protocol/worker_start.h"
#include "daemon/system/running_time.h"

namespace fkq {

/// Why a worker is gone.
struct Loss {
  std::string reason;
  /// Another program killed it, so what it was running may be blameless.
  bool was_killed = false;
  /// The one that it was loading, if any.
  std::string plugin;
  bool has_hung = false;
};

/// Destroying it kills the worker.
class WorkerProcess {
 public:
  struct Events {
    /// Every report but `Broken` and `Loading`. It must not destroy the process.
    std::function<void(Report)> on_report;
    /// The worker is gone, with the reason. Nothing follows; it may destroy the process.
    std::function<void(const Loss&)> on_lost;
  };

  /// Instructions may be sent at once: the worker reads them when it is ready. A deadline is set for its start,
  /// which the owner clears or replaces at the `Hello`.
  WorkerProcess(EventLoop& loop, StartedWorker worker, Events events);
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  ~WorkerProcess();

  void send(const Instruction& instruction, Files files = {});
  /// Kills it without waiting for the driver to take it down, which holds a thread for a while. Destroy it next.
  void abandon();
  /// Kills the worker, and reports it as lost.
  void lose(const std::string& reason, bool has_hung = false);
  /// Ends the worker unless this is called again, or `clear_deadline` is, within `limit`. Pauses do not count.
  void set_deadline(std::chrono::seconds limit);
  void clear_deadline() { deadline_.cancel(); }
  /// It passes only while a deadline is set.
  [[nodiscard]] RunningTime::Duration running_time() const { return running_time_.now(); }
  [[nodiscard]] pid_t pid() const { return pid_; }

 private:
  void watch_deadline(RunningTime::Duration deadline, std::chrono::seconds limit);
  bool read_reports();
  int reap();

  Events events_;
  pid_t pid_ = 0;
  std::optional<Link> link_;
  Frames frames_;
  std::optional<Poll> poll_;
  RunningTime running_time_;
  Timer deadline_;
  std::string loading_;
};

/// How long a worker may take over a problem's work, beyond the configuration's `hang_limit`, before it counts as hung.
/// Generous: it allows for `direct`, and for reading tensors from a slow disk.
std::chrono::seconds time_allowed(const DeviceName& device, double flops, std::int64_t bytes);

}  // namespace fkq
