// Emptying a device: new jobs are held, the others finish, the values that only it has are saved, and its workers end.
#pragma once

#include "daemon/devices/waiting_tickets.h"

namespace fkq {

class Drain {
 public:
  using ListValues = std::function<std::vector<ValuePtr>()>;
  using Done = std::function<void(const std::optional<Failure>&)>;

  Drain(DeviceContext& device, ServingWorker& worker, Tuner& tuner, WaitingTickets& waiting, Callback on_change)
      : device_(device), worker_(worker), tuner_(tuner), waiting_(waiting), on_change_(std::move(on_change)) {}

  void begin(ListValues list_values, Done then);
  /// For when it has begun, and every ticket is held.
  void advance();
  /// The device takes jobs again. Whoever still waits for the drain gets `failure`.
  void end(const Failure& failure);
  [[nodiscard]] bool has_begun() const { return static_cast<bool>(list_values_); }
  [[nodiscard]] bool is_complete() const { return on_done_.empty(); }

 private:
  DeviceContext& device_;
  ServingWorker& worker_;
  Tuner& tuner_;
  WaitingTickets& waiting_;
  Callback on_change_;
  ListValues list_values_;
  std::vector<Done> on_done_;
  int values_being_saved_ = 0;
};

}  // namespace fkq
