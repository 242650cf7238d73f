#include "daemon/devices/drain.h"

#include <spdlog/spdlog.h>

namespace fkq {

void Drain::begin(ListValues list_values, Done then) {
  list_values_ = std::move(list_values);
  on_done_.push_back(std::move(then));
  on_change_();
}

void Drain::advance() {
  if (values_being_saved_ > 0 || (is_complete() && worker_.pid() == 0)) return;
  Scheduler* const scheduler = device_.ledger->device;
  for (const ValuePtr& value : list_values_()) {
    if (value->backing || value->copies.devices() != std::vector{scheduler}) continue;
    const auto fetch = make_local<InternalTicket>(Ticket::Kind::fetch, 0, [this](Ticket& ended) {
      --values_being_saved_;
      on_change_();
      if (ended.failure && ended.failure->code != Code::lost_input) end(*ended.failure);
    });
    fetch->inputs[0] = value;
    ++values_being_saved_;
    scheduler->submit(fetch);
  }
  if (values_being_saved_ > 0) return;
  worker_.dismiss();
  tuner_.drop_all();
  spdlog::info("{} is drained", device_.label);
  for (const Done& then : std::exchange(on_done_, {})) then(std::nullopt);
}

void Drain::end(const Failure& failure) {
  list_values_ = {};
  for (const Done& then : std::exchange(on_done_, {})) then(failure);
  waiting_.release_held();
  on_change_();
}

}  // namespace fkq
