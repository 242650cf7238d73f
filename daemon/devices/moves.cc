#include "daemon/devices/moves.h"

namespace fkq {
namespace {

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

}  // namespace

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

}  // namespace fkq
