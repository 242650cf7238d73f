#include "daemon/dispatcher.h"

#include <spdlog/spdlog.h>

namespace fkq {
namespace {

/// Enough to keep every stream fed, and few enough that priorities still count.
constexpr std::size_t kMostInFlight = 32;

}  // namespace

Dispatcher::Dispatcher(EventLoop& loop, DeviceName device, Events events)
    : loop_(loop), device_(std::move(device)), events_(std::move(events)) {
  start_worker();
  worker_->set_deadline(std::chrono::minutes(2));
}

void Dispatcher::start_worker() {
  refusal_.clear();
  worker_ =
      std::make_unique<WorkerProcess>(loop_, device_, "serve",
                                      WorkerProcess::Events{[this](Report report) { on_report(std::move(report)); },
                                                            [this](const std::string& reason) { on_lost(reason); }});
}

void Dispatcher::dispatch() {
  while (!is_reserved()) {
    const auto tickets = queue_.take_batch(kMostInFlight - in_flight_.size(), in_flight_.empty());
    if (tickets.empty()) return;
    Batch batch;
    Files files;
    for (const TicketPtr& ticket : tickets) {
      if (ticket->is_abandoned()) {
        ticket->finish(State::cancelled);
        continue;
      }
      batch.runs.push_back({ticket->result.id, ticket->job.work, ticket->choice->plan, ticket->files.size()});
      files.insert(files.end(), ticket->files.begin(), ticket->files.end());
      in_flight_[ticket->result.id] = ticket;
    }
    for (const Run& run : batch.runs) in_flight_[run.id]->result.batch_size = static_cast<int>(batch.runs.size());
    if (is_reserved()) events_.on_reserving();
    try {
      if (!worker_) start_worker();
      worker_->send(batch, std::move(files));
      renew_deadline();
    } catch (const Error& error) {
      on_lost(error.what());
    }
  }
}

void Dispatcher::probe(int own_processes) {
  if (worker_) {
    worker_->send(Probe{own_processes});
  } else {
    events_.on_probed(true);
  }
}

void Dispatcher::renew_deadline() {
  std::chrono::seconds longest{};
  for (const auto& [id, ticket] : in_flight_)
    longest = std::max(longest, deadline_for(device_, ticket->job.work.problem));
  in_flight_.empty() ? worker_->clear_deadline() : worker_->set_deadline(longest);
}

void Dispatcher::on_report(Report report) {
  if (const auto* hello = std::get_if<Hello>(&report)) {
    if (hello->failure) refusal_ = hello->failure->message;
    if (!std::exchange(has_greeted_, true)) events_.on_hello(*hello);
  } else if (const auto* probed = std::get_if<Probed>(&report)) {
    events_.on_probed(probed->in_use);
  } else if (const auto* ran = std::get_if<Ran>(&report)) {
    if (const auto entry = in_flight_.extract(ran->id)) events_.on_ran(entry.mapped(), *ran);
  }
  renew_deadline();
  events_.on_change();
}

void Dispatcher::on_lost(const std::string& reason) {
  const Failure failure{Code::device_fault,
                        fmt::format("{}: {}", device_.text(), refusal_.empty() ? reason : refusal_)};
  worker_.reset();
  if (!std::exchange(has_greeted_, true)) {
    events_.on_hello({.failure = failure});
  } else if (refusal_.empty() || !in_flight_.empty()) {
    spdlog::error("{}; {} job(s) were running", failure.message, in_flight_.size());
  }
  for (const auto& [id, ticket] : std::exchange(in_flight_, {})) {
    if (std::exchange(ticket->runs_alone, true)) {
      ticket->finish(State::failed, failure);
    } else {
      queue_.push(ticket);
    }
  }
  events_.on_change();
}

}  // namespace fkq
