// The life of one device's serving worker.
#pragma once

#include "daemon/io/worker_process.h"
#include "daemon/tuning/device_context.h"

namespace fkq {

/// A worker that is lost is replaced. One that cannot open the device is tried again after
/// pauses that double.
class ServingWorker {
 public:
  struct Events {
    /// From every worker that has opened the device, and from the first even if it has not.
    std::function<void(const Hello&)> on_hello;
    std::function<void(const Ran&)> on_ran;
    std::function<void(bool in_use)> on_probed;
    /// All that it held is gone.
    std::function<void(const Loss&)> on_lost;
    /// Called last, after anything that may allow more to happen.
    Callback on_change;
  };

  /// Starts the first worker.
  ServingWorker(DeviceContext& device, Events events);
  ServingWorker(const ServingWorker&) = delete;
  ServingWorker& operator=(const ServingWorker&) = delete;
  ~ServingWorker();

  /// Starts a worker, unless there is one or a pause is not over.
  void want();
  /// Ends the worker, which frees all that it holds on the device.
  void dismiss();
  [[nodiscard]] bool is_ready() const { return is_ready_; }

  /// These are for a worker that is ready. What it may let go of is sent first.
  void send(const Instruction& instruction, Files files = {});

  /// Tells a worker that is ready of the device's plugins. One that starts is told anyway.
  void send_plugins();

  void kill(const std::string& reason) { process_->lose(reason); }

  /// It has failed to start several times in a row.
  [[nodiscard]] bool is_failing() const;
  /// Why the last worker was lost, or did not start.
  [[nodiscard]] const std::string& trouble() const { return trouble_; }
  [[nodiscard]] std::int64_t losses() const { return losses_; }
  [[nodiscard]] pid_t pid() const { return process_ ? process_->pid() : 0; }

 private:
  void send_releases();
  void on_report(Report report);
  void on_lost(Loss loss);

  DeviceContext& device_;
  Events events_;
  std::unique_ptr<WorkerProcess> process_;
  bool is_ready_ = false;
  bool has_greeted_ = false;
  bool has_worked_ = false;
  /// Why the present worker could not open the device.
  std::string refusal_;
  std::string trouble_;
  int failed_starts_ = 0;
  std::int64_t losses_ = 0;
  /// What the worker was last told.
  std::int64_t memory_limit_ = 0;
  Timer retry_timer_{device_.loop};
  Timer release_timer_{device_.loop};
};

}  // namespace fkq
