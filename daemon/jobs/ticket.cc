#include "daemon/jobs/ticket.h"

namespace fkq {
namespace {

std::string why_unwritten(std::int64_t id, State state) {
  const std::string_view fate = state == State::cancelled ? "was cancelled" : "failed";
  return id != 0 ? fmt::format("its writer, job {}, {}", id, fate) : fmt::format("its upload {}", fate);
}

}  // namespace

void Ticket::finish(State outcome, std::optional<Failure> why) {
  if (std::exchange(is_finished, true)) return;
  state = outcome;
  failure = std::move(why);
  const std::string flaw = state == State::done ? std::string() : why_unwritten(id, state);
  for (const ValuePtr& value : outputs) {
    if (!value) continue;
    if (state == State::done) {
      value->make_ready();
    } else {
      value->spoil(flaw);
    }
  }
  if (footprint) std::exchange(footprint, nullptr)->end(flaw);
  conclude();
  // A worker may still be using these. The ticket is then kept until it reports.
  if (!is_running) {
    files.clear();
    inputs = {};
    outputs.clear();
  }
  if (device != nullptr) device->on_finished(*this);
}

void Ticket::wake() {
  if (!is_finished) device->wake(this);
}

}  // namespace fkq
