#include "daemon/devices/dispatcher.h"

#include "daemon/system/socket.h"

namespace fkq {
namespace {

/// A longer job would hold up the express stream, although the device may have room beside it.
constexpr double kLongestExpressUs = 2000;
/// A lane loads each job's tensors by itself, so larger ones are better spread over the lanes.
constexpr std::int64_t kLargestLaneBatch = 4 << 20;

std::size_t descriptors_of(const Ticket& ticket) {
  return ticket.files.empty() ? 0 : kRoleCount + ticket.recipe->outputs.size();
}

}  // namespace

bool Dispatcher::goes_express(const Ticket& ticket) const {
  if (ticket.kind != Ticket::Kind::job || !ticket.recipe->suits_express || ticket.runs_apart) return false;
  const Ledger& ledger = *device_.ledger;
  return ticket.program->definitions.is_settled(ledger) && ticket.program->estimate_us <= kLongestExpressUs &&
         std::ranges::all_of(ticket.recipe->regions,
                             [&](const RegionPtr& region) { return region->mappings.is_settled(ledger); });
}

Value* Dispatcher::missing_input(const Ticket& ticket) const {
  if (ticket.kind == Ticket::Kind::upload) return nullptr;
  const Ledger& ledger = *device_.ledger;
  for (const ValuePtr& value : ticket.inputs) {
    if (!value || (value->stage == Value::Stage::ready && value->copies.is_settled(ledger))) continue;
    if (value->express_batch == 0 || !value->copies.has(ledger) || !goes_express(ticket)) return value.get();
  }
  return nullptr;
}

Demand Dispatcher::demand_of(const Ticket& ticket, const InFlightBatch& express) const {
  Demand demand{.uid = ticket.uid,
                .is_express = goes_express(ticket),
                .joins_light_jobs = express.has_light_jobs,
                .has_backlog = queue_.size() >= kMostBatchJobs,
                .runs_alone = ticket.runs_alone};
  if (ticket.recipe) {
    demand.microseconds = ticket.program->cost_us;
    demand.bytes = ticket.recipe->fresh_bytes;
  } else if (ticket.kind == Ticket::Kind::upload) {
    demand.bytes = ticket.inputs[0]->bytes;
  }
  return demand;
}

void Dispatcher::add(InFlightBatch& batch, const TicketPtr& ticket, const Demand& demand) {
  queue_.remove(*ticket);
  in_flight_.add(batch, ticket, demand);
  if (ticket->kind == Ticket::Kind::job) dispatched_.push_back(ticket.get());
}

/// With the small jobs of the same problem that follow it, so that they can merge.
void Dispatcher::send_to_lane(const TicketPtr& first, const Demand& demand) {
  InFlightBatch batch;
  if (demand.runs_alone) events_.on_reserving();
  add(batch, first, demand);
  const auto can_join = [&](const Ticket& ticket) {
    return ticket.kind == Ticket::Kind::job && !ticket.runs_apart && ticket.program == first->program &&
           ticket.program->is_measured;
  };
  std::size_t descriptors = first->recipe ? descriptors_of(*first) : 0;
  std::int64_t bytes = demand.bytes;
  while (can_join(*first) && !demand.is_heavy() && batch.tickets.size() < kMostMerged &&
         batch.microseconds < kBatchUs) {
    const TicketPtr next = queue_.first_of(first->uid);
    if (!next || !can_join(*next) || goes_express(*next) || missing_input(*next) != nullptr) break;
    const Demand more = demand_of(*next, batch);
    bytes += more.bytes;
    descriptors += descriptors_of(*next);
    const bool fits = more.bytes <= device_.free_bytes() - in_flight_.load().bytes;
    if (!fits || bytes > kLargestLaneBatch || descriptors > kMostFilesPerMessage) break;
    add(batch, next, more);
  }
  in_flight_.send(std::move(batch));
}

void Dispatcher::close(InFlightBatch& express) {
  if (!express.tickets.empty()) in_flight_.send(std::exchange(express, {.is_express = true}));
}

void Dispatcher::dispatch(const std::function<bool(std::uint32_t)>& may_go) {
  if (queue_.size() == 0) return;
  worker_.want();
  if (!worker_.is_ready()) return;
  InFlightBatch express{.is_express = true};
  std::vector<std::uint32_t> yielded;
  const std::function is_eligible = [&](std::uint32_t uid) {
    return std::ranges::count(yielded, uid) == 0 && may_go(uid);
  };
  while (const TicketPtr ticket = in_flight_.is_reserved() ? nullptr : queue_.next(device_.shares, is_eligible)) {
    // What it was queued on may have been lost since, with a failed batch or a worker.
    if (missing_input(*ticket) != nullptr || (ticket->program && ticket->program->choices != device_.choices)) {
      queue_.remove(*ticket);
      ticket->wake();
      continue;
    }
    const Demand demand = demand_of(*ticket, express);
    const Admission admission = judge(demand, in_flight_.load(), device_.free_bytes());
    if (admission == Admission::block) break;
    if (admission == Admission::yield) {
      yielded.push_back(ticket->uid);
    } else if (admission == Admission::starve) {
      queue_.remove(*ticket);
      events_.on_starved(ticket);
    } else if (!demand.is_express) {
      send_to_lane(ticket, demand);
    } else {
      // A light job's result should not wait for a heavy one's.
      if (demand.is_heavy() && express.has_light_jobs && express.microseconds + demand.microseconds > kBatchUs)
        close(express);
      add(express, ticket, demand);
      events_.admit_woken();
      if (express.tickets.size() == kMostBatchJobs || express.microseconds >= kBatchUs) close(express);
    }
  }
  close(express);

  for (Ticket* job : dispatched_) job->batch_size = static_cast<int>(dispatched_.size());
  dispatched_.clear();
}

}  // namespace fkq
