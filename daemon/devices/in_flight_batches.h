// The batches that a worker has been given, from sending them to their outcome.
#pragma once

#include <list>

#include "daemon/devices/merger.h"
#include "daemon/devices/serving_worker.h"
#include "daemon/scheduling/admission.h"

namespace fkq {

struct InFlightBatch {
  /// One launch.
  struct Part {
    RecipePtr recipe;
    ProgramPtr program;
    std::vector<Ticket*> jobs;
    double estimate_us = 0;
  };

  Id id = fresh_id();
  bool is_express = false;
  bool has_light_jobs = false;
  std::vector<TicketPtr> tickets;
  /// What each ticket was taken to need.
  std::vector<Demand> demands;
  double microseconds = 0;
  std::vector<Part> parts;
  RunningTime::Duration deadline{};
};

/// If a batch fails, its tickets run again in batches of their own. If the worker is lost, they run again with the
/// device to themselves. Either way only the culprit fails.
class InFlightBatches {
 public:
  struct Events {
    std::function<void(const InFlightBatch::Part&, double microseconds)> on_launched;
    /// It failed in a batch of its own.
    std::function<void(const TicketPtr&, const Ran&)> on_failed;
  };
  struct Counts {
    std::int64_t launches = 0;
    std::int64_t merged_jobs = 0;
    std::int64_t replays = 0;
  };

  InFlightBatches(DeviceContext& device, ServingWorker& worker, Merger& merger, Events events)
      : device_(device), worker_(worker), merger_(merger), events_(std::move(events)) {}

  /// Adds a ticket to a batch that is not sent yet. Express jobs that read its outputs may follow it at once.
  void add(InFlightBatch& batch, const TicketPtr& ticket, const Demand& demand);
  void send(InFlightBatch batch);
  void on_ran(const Ran& ran);
  void on_lost(const Loss& loss);

  [[nodiscard]] const Load& load() const { return load_; }
  /// Whether a ticket is running that needs the device to itself.
  [[nodiscard]] bool is_reserved() const { return !batches_.empty() && batches_.front().demands.front().runs_alone; }
  [[nodiscard]] const Counts& counts() const { return counts_; }

 private:
  void count(const InFlightBatch& batch, const Demand& demand, bool is_first, int sign);
  void define(Program& program);
  void share_regions(const Ticket& ticket);
  void send_transfer(const InFlightBatch& batch);
  void send_batch(InFlightBatch& batch);
  void complete(const InFlightBatch& batch);
  void share_out_time(const InFlightBatch& batch, const Ran& ran);
  void succeed(const InFlightBatch& batch, const Ran& ran);
  void watch_deadlines();

  DeviceContext& device_;
  ServingWorker& worker_;
  Merger& merger_;
  Events events_;
  std::list<InFlightBatch> batches_;
  Load load_;
  Counts counts_;
  RunningTime running_time_;
  Timer deadline_timer_{device_.loop};
};

}  // namespace fkq
