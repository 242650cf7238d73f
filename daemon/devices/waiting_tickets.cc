#include "daemon/devices/waiting_tickets.h"

#include <fmt/format.h>

#include "kernels/engine/outcome.h"

namespace fkq {
namespace {

constexpr std::chrono::milliseconds kShortestMemoryPause{50};
constexpr std::chrono::seconds kLongestMemoryPause{2};

void end_move(Value& value, const Ticket& move) {
  value.is_moving = false;
  if (move.state == State::done && move.kind == Ticket::Kind::download) {
    move.files.front().seal(File::Seal::contents);
    value.backing = std::make_unique<const Backing>(move.files.front());
  }
  // The waiters find out for themselves that a value is lost, and say so by its name.
  if (move.state == State::done || value.is_lost()) {
    value.wake_waiters();
    return;
  }
  for (const LocalPtr<Waiter>& waiter : std::exchange(value.waiters, {}))
    static_cast<Ticket&>(*waiter).finish(move.state, move.failure);
}

/// Starts the next step that brings `value`, which is ready and not lost, nearer to `device`, unless one is under way.
/// The value's waiters are woken when it is over, or fail with it.
void start_move(const ValuePtr& value, Scheduler& device, const Ticket& needed_by) {
  if (value->is_moving) return;
  const auto kind = value->backing ? Ticket::Kind::upload : Ticket::Kind::download;
  const auto move =
      make_local<InternalTicket>(kind, needed_by.uid, [](Ticket& ended) { end_move(*ended.inputs[0], ended); });
  move->files = {value->backing ? value->backing->file() : File::in_memory()};
  move->inputs[0] = value;
  move->priority = needed_by.priority;
  value->is_moving = true;
  (value->backing ? device : *value->copies.devices().front()).submit(move);
}

}  // namespace

void WaitingTickets::require_possible(const Ticket& ticket) const {
  if ((ticket.recipe || ticket.kind == Ticket::Kind::upload) && ticket.bytes() > device_.capacity()) {
    fail(Code::out_of_memory, "{} {} bytes, but {} has {} in all{}",
         ticket.recipe ? "the job's tensors take" : "the tensor takes", ticket.bytes(), device_.label,
         device_.capacity(), device_.capacity() < device_.memory_bytes ? " (workers.memory_limit)" : "");
  }
  if (!ticket.recipe || ticket.recipe->problem().family.empty()) return;
  const std::string& wanted = ticket.recipe->problem().family;
  if (std::ranges::count(device_.choices->families(), wanted, &FamilyInfo::name) > 0) return;
  std::vector<std::string_view> names;
  for (const FamilyInfo& family : device_.choices->families()) names.push_back(family.name);
  fail(Code::invalid_job, "family is \"{:.64}\", but {} has {}", wanted, device_.label, fmt::join(names, ", "));
}

/// A list and not recursion, since one failure may pass along a chain of thousands of jobs.
void WaitingTickets::admit_woken() {
  while (!woken_.empty()) {
    for (const TicketPtr& ticket : std::exchange(woken_, {})) {
      try {
        if (!ticket->is_finished && !ticket->is_queued && !ticket->is_running) admit(ticket);
      } catch (const Error& error) {
        ticket->finish(State::failed, Failure::of(error));
      }
    }
  }
}

void WaitingTickets::admit(const TicketPtr& ticket) {
  for (const ValuePtr& value : ticket->inputs) {
    if (value && (value->stage == Value::Stage::spoilt || !value->copies.has(*device_.ledger))) require_sound(*value);
  }
  if (ticket->kind == Ticket::Kind::fetch) {
    Value& value = *ticket->inputs[0];
    if (value.stage != Value::Stage::ready || !value.backing) return await(ticket, value);
    ticket->finish(State::done);
  } else if (worker_.is_failing()) {
    if (!ticket->is_detached) fail(Code::device_fault, "{} keeps failing: {}", device_.label, worker_.trouble());
    hold(ticket);
  } else if (!ticket->recipe || has_plan(ticket)) {
    if (ticket->footprint && !ticket->footprint->is_clear()) return;
    if (Value* const missing = dispatcher_.missing_input(*ticket)) return await(ticket, *missing);
    dispatcher_.queue().push(ticket);
  }
}

void WaitingTickets::await(const TicketPtr& ticket, Value& value) {
  // The copy that it was to save is gone, and another device has one.
  if (ticket->kind == Ticket::Kind::download)
    fail(Code::lost_input, "{} lost a tensor while it was being read", device_.label);
  if (value.stage == Value::Stage::ready) start_move(&value, *ticket->device, *ticket);
  const bool move_has_failed = value.stage == Value::Stage::ready && !value.is_moving;
  if (move_has_failed)
    fail(Code::out_of_memory, "a tensor of {} bytes cannot be copied to {}", value.bytes, device_.label);
  value.waiters.emplace_back(ticket);
}

bool WaitingTickets::has_plan(const TicketPtr& ticket) {
  if (ticket->awaits_plan) return false;
  if (ticket->program && ticket->program->choices == device_.choices) return true;
  const Tune effort = effort_for(ticket->recipe->job);
  if (ProgramPtr program = programs_.find(*ticket->recipe, effort)) {
    assign(*ticket, std::move(program));
    return true;
  }
  tuner_.request(ticket, effort);
  // If an input's writer fails, the plan is not worth waiting for.
  for (const ValuePtr& value : ticket->inputs) {
    if (value && value->stage == Value::Stage::pending) value->waiters.emplace_back(ticket);
  }
  return false;
}

void WaitingTickets::assign(Ticket& ticket, ProgramPtr program) {
  ticket.source = origin_of(*program->choice, ticket.source == Origin::searched);
  ticket.program = std::move(program);
}

void WaitingTickets::on_chosen(const TicketPtr& ticket, const ChoicePtr& choice) {
  assign(*ticket, programs_.adopt(*ticket->recipe, choice));
  ticket->wake();
}

void WaitingTickets::on_not_chosen(const TicketPtr& ticket, const Failure& failure) {
  if (failure.code == Code::out_of_memory) return wait_for_memory(ticket, failure);
  ticket->finish(State::failed, failure);
}

void WaitingTickets::on_starved(const TicketPtr& ticket) {
  const std::string why = fmt::format("the job's tensors take {} bytes, but resident tensors leave {} on {}",
                                      ticket->bytes(), device_.free_bytes(), device_.label);
  wait_for_memory(ticket, {Code::out_of_memory, why});
}

void WaitingTickets::retry(const TicketPtr& ticket, const Ran& ran) {
  const Failure& failure = *ran.failure;
  ticket->runs_apart = true;
  if (failure.code == Code::out_of_memory && ticket->kind != Ticket::Kind::rehearsal) {
    const bool has_waited = ticket->waited_for_memory.count() > 0;
    if (!has_waited && !std::exchange(ticket->runs_alone, true)) {
      ticket->wake();
    } else if (!has_waited && ticket->recipe && !std::exchange(ticket->needs_lean_plan, true)) {
      tuner_.request(ticket, Tune::off);
    } else {
      wait_for_memory(ticket, failure);
    }
  } else if (ran.plan_is_stale && !std::exchange(ticket->was_replanned, true)) {
    if (device_.choices->find(ticket->recipe->problem(), ticket->recipe->bytes) == ticket->program->choice)
      device_.choices->withdraw(ticket->recipe->problem(), "it does not build: " + failure.message);
    ticket->program = nullptr;
    ticket->wake();
  } else {
    ticket->finish(State::failed, failure);
  }
}

/// Nothing tells when another program frees memory, so the ticket tries again and again.
void WaitingTickets::wait_for_memory(const TicketPtr& ticket, const Failure& failure) {
  if (ticket->is_finished) return;
  const Clock::duration waited = ticket->waited_for_memory;
  if (waited >= device_.config.memory_wait || ticket->kind == Ticket::Kind::rehearsal) {
    ticket->finish(State::failed, Failure{failure.code, fmt::format("{}, even after {} s", failure.message,
                                                                    device_.config.memory_wait.count())});
    return;
  }
  ticket->runs_alone = ticket->suspicion > 0;
  if (std::exchange(ticket->needs_lean_plan, false)) ticket->program = nullptr;
  Timer& timer = short_of_memory_.try_emplace(ticket->serial, device_.loop).first->second;
  const auto pause = std::clamp<Clock::duration>(waited / 2, kShortestMemoryPause, kLongestMemoryPause);
  ticket->waited_for_memory += pause;
  timer.set(pause, [this, ticket] {
    short_of_memory_.erase(ticket->serial);
    ticket->wake();
  });
}

void WaitingTickets::forget(const Ticket& ticket) {
  held_.erase(ticket.serial);
  short_of_memory_.erase(ticket.serial);
}

void WaitingTickets::release_held() {
  for (const auto& [serial, ticket] : std::exchange(held_, {})) ticket->wake();
}

}  // namespace fkq
