// One device's queue and its serving worker.
#pragma once

#include "daemon/job_queue.h"
#include "daemon/worker_process.h"

namespace fkq {

/// A worker that is lost is replaced when the next job comes. The jobs that were in flight run again one at a time,
/// so that only the culprit fails.
class Dispatcher {
 public:
  struct Events {
    /// The first worker's greeting, which may be a failure.
    std::function<void(const Hello&)> on_hello;
    std::function<void(const TicketPtr&, const Ran&)> on_ran;
    std::function<void(bool in_use)> on_probed;
    /// A job that needs the device to itself is about to be sent. Whatever else holds memory there must let go now.
    Callback on_reserving;
    /// Called last, after anything that may allow more to happen.
    Callback on_change;
  };

  Dispatcher(EventLoop& loop, DeviceName device, Events events);

  /// `ticket` has its choice.
  void push(TicketPtr ticket) { queue_.push(std::move(ticket)); }
  /// Sends the worker what is waiting, as far as it has room.
  void dispatch();
  /// Answered by `on_probed`.
  void probe(int own_processes);

  [[nodiscard]] std::size_t queued() const { return queue_.size(); }
  [[nodiscard]] std::size_t running() const { return in_flight_.size(); }
  /// Whether a job is running that needs the device to itself.
  [[nodiscard]] bool is_reserved() const { return !in_flight_.empty() && in_flight_.begin()->second->runs_alone; }
  [[nodiscard]] pid_t worker_pid() const { return worker_ ? worker_->pid() : 0; }

 private:
  void start_worker();
  void on_report(Report report);
  void on_lost(const std::string& reason);
  void renew_deadline();

  EventLoop& loop_;
  DeviceName device_;
  Events events_;
  JobQueue queue_;
  std::map<std::int64_t, TicketPtr> in_flight_;
  std::unique_ptr<WorkerProcess> worker_;
  bool has_greeted_ = false;
  /// Why the present worker could not open the device.
  std::string refusal_;
};

}  // namespace fkq
