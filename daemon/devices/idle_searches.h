// Searching for better plans while nobody needs the device.
#pragma once

#include "daemon/devices/in_flight_batches.h"
#include "daemon/tuning/search_backlog.h"
#include "daemon/tuning/tuner.h"

namespace fkq {

class IdleSearches {
 public:
  /// `on_change` is called when a search may have become due.
  IdleSearches(DeviceContext& device, ServingWorker& worker, Tuner& tuner, Callback on_change);

  void note_launch(const InFlightBatch::Part& part, double microseconds);
  /// Whether jobs have been at work lately, so that an idle search gives way.
  [[nodiscard]] bool is_too_early() const { return Clock::now() < quiet_at_; }
  /// Call it when no job is waiting or running. It first asks the worker whether another program uses the device.
  void consider();
  void on_probed(bool in_use, bool is_idle);
  [[nodiscard]] std::size_t waiting() const { return backlog_.size(); }

 private:
  ServingWorker& worker_;
  Tuner& tuner_;
  Callback on_change_;
  SearchBacklog backlog_;
  Clock::time_point quiet_at_;
  Timer quiet_timer_;
  Timer probe_timer_;
};

}  // namespace fkq
