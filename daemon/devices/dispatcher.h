// From one device's queue to its worker: whatever is waiting leaves together, and nothing waits for company.
#pragma once

#include "daemon/devices/in_flight_batches.h"

namespace fkq {

class Dispatcher {
 public:
  struct Events {
    /// Admits the tickets that were woken, since some may join the batch in the making.
    Callback admit_woken;
    /// Resident tensors leave it no room.
    std::function<void(const TicketPtr&)> on_starved;
    /// A ticket that needs the device to itself is about to be sent. Whatever else holds memory there must let go now.
    Callback on_reserving;
  };

  Dispatcher(DeviceContext& device, ServingWorker& worker, InFlightBatches& in_flight, Events events)
      : device_(device), worker_(worker), in_flight_(in_flight), events_(std::move(events)) {}

  /// The first input that keeps the ticket from being sent now. Null if there is none.
  [[nodiscard]] Value* missing_input(const Ticket& ticket) const;
  JobQueue& queue() { return queue_; }
  [[nodiscard]] std::size_t queued() const { return queue_.size(); }

  /// Sends the worker what is waiting, as far as it has room, of the users for whom `may_go` holds.
  void dispatch(const std::function<bool(std::uint32_t)>& may_go);

 private:
  [[nodiscard]] bool goes_express(const Ticket& ticket) const;
  [[nodiscard]] Demand demand_of(const Ticket& ticket, const InFlightBatch& express) const;
  void add(InFlightBatch& batch, const TicketPtr& ticket, const Demand& demand);
  void send_to_lane(const TicketPtr& first, const Demand& demand);
  void close(InFlightBatch& express);

  DeviceContext& device_;
  ServingWorker& worker_;
  InFlightBatches& in_flight_;
  Events events_;
  JobQueue queue_;
  /// Those of the present `dispatch`.
  std::vector<Ticket*> dispatched_;
};

}  // namespace fkq
