#include "daemon/devices/in_flight_batches.h"

#include <cmath>

#include <spdlog/spdlog.h>

#include "daemon/devices/batch_writer.h"
#include "kernels/plan/floor.h"

namespace fkq {
namespace {

using Kind = Ticket::Kind;

/// A fault makes a job that ran alone the culprit if it is the second. A kill says far less.
constexpr int kFaultSuspicion = 4;
constexpr int kKillSuspicion = 1;
constexpr int kGuilty = 2 * kFaultSuspicion;

/// The values that the ticket puts on the device.
std::span<const ValuePtr> written_by(const Ticket& ticket) {
  return ticket.kind == Kind::upload ? std::span(ticket.inputs).first(1)
                                     : std::span(ticket.outputs.data(), ticket.outputs.size());
}

}  // namespace

void InFlightBatches::count(const InFlightBatch& batch, const Demand& demand, bool is_first, int sign) {
  load_.tickets += sign;
  load_.bytes += sign * demand.bytes;
  if (demand.is_heavy()) {
    load_.heavy_jobs += sign;
    load_.heavy_us += sign * demand.microseconds;
  } else {
    load_.light_us += sign * demand.microseconds;
  }
  if (batch.is_express || !is_first) return;
  load_.lanes += sign;
  load_.lanes_by_user[demand.uid] += sign;
}

void InFlightBatches::add(InFlightBatch& batch, const TicketPtr& ticket, const Demand& demand) {
  count(batch, demand, batch.tickets.empty(), 1);
  if (batch.is_express && !demand.is_heavy() && !std::exchange(batch.has_light_jobs, true))
    ++load_.light_express_batches;
  batch.tickets.push_back(ticket);
  batch.demands.push_back(demand);
  batch.microseconds += demand.microseconds;
  device_.shares.charge(ticket->uid, demand.microseconds);
  ticket->is_running = true;
  ticket->merged = nullptr;
  ticket->depth = 0;
  for (const ValuePtr& value : ticket->inputs) {
    if (value && value->express_batch == batch.id) ticket->depth = std::max(ticket->depth, value->depth + 1);
  }
  for (const ValuePtr& value : written_by(*ticket)) {
    if (!value) continue;
    value->copies.add(device_.ledger, std::max<std::int64_t>(value->bytes, 1));
    if (!batch.is_express) continue;
    value->express_batch = batch.id;
    value->depth = ticket->depth;
    if (!value->waiters.empty()) value->wake_waiters();
  }
}

void InFlightBatches::define(Program& program) {
  if (program.definitions.has(*device_.ledger)) return;
  program.definitions.add(device_.ledger);
  worker_.send(Define{program.definitions.id(), program.problem, program.choice->plan});
}

void InFlightBatches::share_regions(const Ticket& ticket) {
  for (const RegionPtr& region : ticket.recipe->regions) {
    if (region->mappings.has(*device_.ledger)) continue;
    region->mappings.add(device_.ledger);
    worker_.send(Share{region->mappings.id()}, {region->file});
  }
}

void InFlightBatches::send_transfer(const InFlightBatch& batch) {
  const Ticket& ticket = *batch.tickets.front();
  const Value& value = *ticket.inputs[0];
  worker_.send(Transfer{batch.id, value.copies.id(), value.bytes, ticket.kind == Kind::upload}, ticket.files);
}

void InFlightBatches::send_batch(InFlightBatch& batch) {
  BatchWriter writer;
  writer.batch.id = batch.id;
  if (batch.is_express) writer.batch.way = Batch::Way::express;
  if (batch.tickets.front()->kind == Kind::rehearsal) writer.batch.way = Batch::Way::rehearsal;
  for (const TicketPtr& ticket : batch.tickets) share_regions(*ticket);
  for (const Group& group : group_jobs(batch.tickets)) {
    std::span<Ticket* const> jobs = group.jobs;
    while (const Merger::Variant* variant = jobs.size() > 1 ? merger_.find(group, jobs) : nullptr) {
      const auto merged = jobs.first(std::min<std::size_t>(jobs.size(), variant->count));
      writer.add(group, merged, *variant->program);
      batch.parts.push_back({variant->recipe, variant->program, {merged.begin(), merged.end()}, variant->microseconds});
      jobs = jobs.subspan(merged.size());
    }
    for (Ticket* job : jobs) {
      define(*job->program);
      writer.add(*job);
      batch.parts.push_back({job->recipe, job->program, {job}, job->program->estimate_us});
    }
  }
  worker_.send(std::move(writer.batch), std::move(writer.files));
}

void InFlightBatches::send(InFlightBatch batch) {
  const Ticket& first = *batch.tickets.front();
  if (first.recipe) {
    send_batch(batch);
  } else {
    send_transfer(batch);
  }
  // Only a batch of one can be long.
  batch.deadline = running_time_.now() + device_.config.hang_limit;
  if (batch.tickets.size() == 1 && !batch.is_express) {
    batch.deadline += time_allowed(device_.name, first.recipe ? flops(first.recipe->problem()) : 0, first.bytes());
  }
  // It may have to wait behind a long one.
  if (!batches_.empty()) batch.deadline = std::max(batch.deadline, batches_.back().deadline);
  batches_.push_back(std::move(batch));
  if (!deadline_timer_.is_set()) watch_deadlines();
}

void InFlightBatches::watch_deadlines() {
  deadline_timer_.set(RunningTime::kTick, [this] {
    if (batches_.empty()) return;
    if (running_time_.advance(worker_.pid()) < batches_.front().deadline) {
      watch_deadlines();
    } else {
      worker_.kill("the worker overran its deadline");
    }
  });
}

void InFlightBatches::complete(const InFlightBatch& batch) {
  for (const Demand& demand : batch.demands) count(batch, demand, &demand == batch.demands.data(), -1);
  if (batch.has_light_jobs) --load_.light_express_batches;
  for (const TicketPtr& ticket : batch.tickets) {
    ticket->is_running = false;
    for (const ValuePtr& value : ticket->outputs) {
      if (value) value->express_batch = 0;
    }
  }
}

/// An express batch is timed as a whole, and its launches share that time as their estimates do.
void InFlightBatches::share_out_time(const InFlightBatch& batch, const Ran& ran) {
  double estimated = 0;
  for (const InFlightBatch::Part& part : batch.parts) estimated += part.estimate_us;
  for (const InFlightBatch::Part& part : batch.parts) {
    double microseconds = ran.device_us.at(batch.is_express ? 0 : &part - batch.parts.data());
    if (batch.is_express && estimated > 0) microseconds *= part.estimate_us / estimated;
    if (part.jobs.front()->kind == Kind::rehearsal) microseconds = std::ranges::min(ran.device_us);
    Program& program = *part.program;
    program.definitions.settle(*device_.ledger);
    if (part.jobs.size() == 1 && (!batch.is_express || batch.parts.size() == 1)) {
      program.estimate_us =
          std::exchange(program.is_measured, true) ? std::min(program.estimate_us, microseconds) : microseconds;
    }
    const double each = microseconds / static_cast<double>(part.jobs.size());
    for (Ticket* job : part.jobs) {
      job->device_us = std::max(std::round(100 * each), 1.0) / 100;
      job->program->cost_us = std::min(each, job->program->estimate_us);
      if (part.jobs.size() > 1) job->merged = part.program;
    }
    ++counts_.launches;
    if (part.jobs.size() > 1) counts_.merged_jobs += std::ssize(part.jobs);
    events_.on_launched(part, microseconds);
  }
}

void InFlightBatches::succeed(const InFlightBatch& batch, const Ran& ran) {
  const Ledger& ledger = *device_.ledger;
  counts_.replays += ran.was_replayed ? 1 : 0;
  share_out_time(batch, ran);
  auto demand = batch.demands.begin();
  for (const TicketPtr& ticket : batch.tickets) {
    for (const ValuePtr& value : written_by(*ticket)) {
      if (value) value->copies.settle(ledger);
    }
    if (ticket->recipe) {
      for (const RegionPtr& region : ticket->recipe->regions) region->mappings.settle(ledger);
      device_.shares.correct(ticket->uid, ticket->program->cost_us - demand->microseconds);
    }
    ++demand;
    ticket->finish(State::done);
  }
}

void InFlightBatches::on_ran(const Ran& ran) {
  const auto found = std::ranges::find(batches_, ran.id, &InFlightBatch::id);
  if (found == batches_.end()) return;
  const InFlightBatch batch = std::move(*found);
  batches_.erase(found);
  complete(batch);
  if (!ran.failure) {
    succeed(batch, ran);
    return;
  }
  for (const TicketPtr& ticket : batch.tickets) {
    for (const ValuePtr& value : written_by(*ticket)) {
      if (value) value->copies.drop(*device_.ledger);
    }
    if (!batch.is_express && batch.tickets.size() == 1) {
      events_.on_failed(ticket, ran);
    } else {
      ticket->runs_apart = true;
      ticket->wake();
    }
  }
}

void InFlightBatches::on_lost(const Loss& loss) {
  const Failure failure{Code::device_fault, fmt::format("{}: {}", device_.label, loss.reason)};
  spdlog::error("{}; {} job(s) were running", failure.message, load_.tickets);
  for (const InFlightBatch& batch : std::exchange(batches_, {})) {
    complete(batch);
    for (const TicketPtr& ticket : batch.tickets) {
      ticket->suspicion += loss.was_killed ? kKillSuspicion : kFaultSuspicion;
      ticket->runs_apart = true;
      if (std::exchange(ticket->runs_alone, true) && ticket->suspicion >= kGuilty) {
        ticket->finish(State::failed, failure);
      } else {
        ticket->wake();
      }
    }
  }
}

}  // namespace fkq
