// The tickets of one device that are not queued yet: each waits for its plan, its inputs, memory, or the device itself.
#pragma once

#include "daemon/devices/dispatcher.h"
#include "daemon/tuning/tuner.h"

namespace fkq {

class WaitingTickets {
 public:
  WaitingTickets(DeviceContext& device, Programs& programs, ServingWorker& worker, Dispatcher& dispatcher, Tuner& tuner)
      : device_(device), programs_(programs), worker_(worker), dispatcher_(dispatcher), tuner_(tuner) {}

  /// Fails if no wait would help: the ticket is too large for the device, or names a family that it lacks.
  void require_possible(const Ticket& ticket) const;
  void add_woken(TicketPtr ticket) { woken_.push_back(std::move(ticket)); }
  /// Queues each woken ticket, or has it wait for the next thing that it lacks.
  void admit_woken();
  /// Until the device resumes or recovers.
  void hold(const TicketPtr& ticket) { held_.emplace(ticket->serial, ticket); }
  void release_held();
  void forget(const Ticket& ticket);

  void on_chosen(const TicketPtr& ticket, const ChoicePtr& choice);
  void on_not_chosen(const TicketPtr& ticket, const Failure& failure);
  void on_starved(const TicketPtr& ticket);
  /// A ticket that has failed in a batch of its own gets more memory or another plan, if that may help.
  void retry(const TicketPtr& ticket, const Ran& ran);

  [[nodiscard]] std::size_t held() const { return held_.size(); }
  [[nodiscard]] std::size_t short_of_memory() const { return short_of_memory_.size(); }

 private:
  void admit(const TicketPtr& ticket);
  bool has_plan(const TicketPtr& ticket);
  static void assign(Ticket& ticket, ProgramPtr program);
  void await(const TicketPtr& ticket, Value& value);
  void wait_for_memory(const TicketPtr& ticket, const Failure& failure);

  DeviceContext& device_;
  Programs& programs_;
  ServingWorker& worker_;
  Dispatcher& dispatcher_;
  Tuner& tuner_;
  std::vector<TicketPtr> woken_;
  /// Both are by serial.
  std::map<Id, TicketPtr> held_;
  std::map<Id, Timer> short_of_memory_;
};

}  // namespace fkq
