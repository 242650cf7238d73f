#include "daemon/devices/dispatcher.h"

#include "daemon/protocol/socket.h"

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

Dispatcher::Dispatcher(DeviceContext& device, ServingWorker& worker, Flights& flights, Events events)
    : device_(device), worker_(worker), flights_(flights), events_(std::move(events)) {}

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

Demand Dispatcher::demand_of(const Ticket& ticket, const Flight& express) const {
  Demand demand{.uid = ticket.uid,
                .is_express = goes_express(ticket),
                .has_company = express.has_light_jobs,
                .has_crowd = queue_.size() >= kMostBatchJobs,
                .runs_alone = ticket.runs_alone};
  if (ticket.recipe) {
    demand.microseconds = ticket.program->cost_us;
    demand.bytes = ticket.recipe->fresh_bytes;
  } else if (ticket.kind == Ticket::Kind::upload) {
    demand.bytes = ticket.inputs[0]->bytes;
  }
  return demand;
}

void Dispatcher::board(Flight& flight, const TicketPtr& ticket, const Demand& demand) {
  queue_.remove(*ticket);
  flights_.board(flight, ticket, demand);
  if (ticket->kind == Ticket::Kind::job) boarded_.push_back(ticket.get());
}

/// With the small jobs of the same problem that follow it, so that they can merge.
void Dispatcher::send_to_lane(const TicketPtr& first, const Demand& demand) {
  Flight flight;
  if (demand.runs_alone) events_.on_reserving();
  board(flight, first, demand);
  const auto is_sociable = [&](const Ticket& ticket) {
    return ticket.kind == Ticket::Kind::job && !ticket.runs_apart && ticket.program == first->program &&
           ticket.program->is_measured;
  };
  std::size_t descriptors = first->recipe ? descriptors_of(*first) : 0;
  std::int64_t bytes = demand.bytes;
  while (is_sociable(*first) && !demand.is_heavy() && flight.tickets.size() < kMostMerged &&
         flight.microseconds < kBatchUs) {
    const TicketPtr next = queue_.first_of(first->uid);
    if (!next || !is_sociable(*next) || goes_express(*next) || missing_input(*next) != nullptr) break;
    const Demand more = demand_of(*next, flight);
    bytes += more.bytes;
    descriptors += descriptors_of(*next);
    const bool fits = more.bytes <= device_.free_bytes() - flights_.load().bytes;
    if (!fits || bytes > kLargestLaneBatch || descriptors > kMostFilesPerMessage) break;
    board(flight, next, more);
  }
  flights_.send(std::move(flight));
}

void Dispatcher::close(Flight& express) {
  if (!express.tickets.empty()) flights_.send(std::exchange(express, {.is_express = true}));
}

void Dispatcher::dispatch(const std::function<bool(std::uint32_t)>& may_go) {
  if (queue_.size() == 0) return;
  worker_.want();
  if (!worker_.is_ready()) return;
  Flight express{.is_express = true};
  std::vector<std::uint32_t> yielded;
  const std::function is_eligible = [&](std::uint32_t uid) {
    return std::ranges::count(yielded, uid) == 0 && may_go(uid);
  };
  while (const TicketPtr ticket = flights_.is_reserved() ? nullptr : queue_.next(device_.shares, is_eligible)) {
    // What it was queued on may have been lost since, with a failed batch or a worker.
    if (missing_input(*ticket) != nullptr || (ticket->program && ticket->program->book != device_.book)) {
      queue_.remove(*ticket);
      ticket->device->wake(ticket);
      continue;
    }
    const Demand demand = demand_of(*ticket, express);
    const Admission admission = judge(demand, flights_.load(), device_.free_bytes());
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
      board(express, ticket, demand);
      events_.admit_woken();
      if (express.tickets.size() == kMostBatchJobs || express.microseconds >= kBatchUs) close(express);
    }
  }
  close(express);

  for (Ticket* job : boarded_) job->batch_size = static_cast<int>(boarded_.size());
  boarded_.clear();
}

}  // namespace fkq
