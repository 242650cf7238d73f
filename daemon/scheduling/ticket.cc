#include "daemon/scheduling/ticket.h"

namespace fkq {

void Ticket::finish(State outcome, std::optional<Failure> why) {
  if (std::exchange(is_finished, true)) return;
  state = outcome;
  failure = std::move(why);
  for (const ValuePtr& value : outputs) {
    if (!value) continue;
    const std::string_view fate = state == State::cancelled ? "was cancelled" : "failed";
    if (state == State::done) {
      value->make_ready();
    } else {
      value->spoil(id != 0 ? fmt::format("its writer, job {}, {}", id, fate) : fmt::format("its upload {}", fate));
    }
  }
  conclude();
  // A worker may still be using these. The ticket is then kept until it reports.
  if (!is_running) {
    files.clear();
    inputs = {};
    outputs.clear();
  }
  if (device != nullptr) device->let_go(*this);
}

std::string Ticket::input_name(int role) const {
  const NamePtr name = inputs[role]->name.lock();
  return name ? name->text : "(removed)";
}

}  // namespace fkq
