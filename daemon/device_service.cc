#include "daemon/device_service.h"

#include <algorithm>

#include <fmt/format.h>
#include <spdlog/spdlog.h>

namespace fkq {
namespace {

/// How long after the last job a device counts as idle, and how long it is left alone once another program is seen.
constexpr std::chrono::milliseconds kIdleAfter{500};
constexpr std::chrono::seconds kBackOff{5};

}  // namespace

DeviceService::DeviceService(EventLoop& loop, DeviceName name,
                             std::function<void(DeviceService&, const Hello&)> on_hello)
    : loop_(loop),
      name_(std::move(name)),
      dispatcher_(loop, name_,
                  {.on_hello = [this, on_hello = std::move(on_hello)](const Hello& hello) { on_hello(*this, hello); },
                   .on_ran = [this](const TicketPtr& ticket, const Ran& ran) { on_ran(ticket, ran); },
                   .on_probed = [this](bool in_use) { on_probed(in_use); },
                   .on_reserving = [this] { tuner_->stop_worker(); },
                   .on_change = [this] { advance_soon(); }}),
      advance_timer_(loop),
      idle_timer_(loop) {}

void DeviceService::open(ChoiceBook& book, std::int64_t memory_bytes) {
  book_ = &book;
  memory_bytes_ = memory_bytes;
  tuner_.emplace(loop_, name_, book,
                 Tuner::Events{.on_chosen = [this](const TicketPtr& ticket) { enqueue(ticket); },
                               .on_change = [this] { advance_soon(); }});
}

void DeviceService::submit(const TicketPtr& ticket) {
  const Problem& problem = ticket->job.work.problem;
  ticket->result.device = name_.text();
  if (problem.bytes() > memory_bytes_) {
    fail(Code::out_of_memory, "the job's tensors take {} bytes, but {} has {} in all", problem.bytes(), name_.text(),
         memory_bytes_);
  }
  if (!problem.family.empty() && std::ranges::count(book_->families(), problem.family, &FamilyInfo::name) == 0) {
    std::vector<std::string_view> names;
    for (const FamilyInfo& family : book_->families()) names.push_back(family.name);
    fail(Code::invalid_job, "family is \"{:.64}\", but {} has {}", problem.family, name_.text(),
         fmt::join(names, ", "));
  }
  find_plan(ticket);
  advance_soon();
}

void DeviceService::drop_abandoned() {
  tuner_->drop_abandoned();
  advance_soon();
}

void DeviceService::find_plan(const TicketPtr& ticket) {
  const Job& job = ticket->job;
  const Tune effort = job.tune >= Tune::now && !job.work.problem.deterministic ? job.tune : Tune::off;
  ticket->choice = book_->find(ticket->bytes, effort);
  ticket->choice ? enqueue(ticket) : tuner_->request(ticket, effort);
}

void DeviceService::enqueue(const TicketPtr& ticket) {
  Result& result = ticket->result;
  result.choice = describe(ticket->choice->plan);
  if (ticket->choice->searched()) {
    if (result.source != Origin::searched) result.source = Origin::stored;
    wishes_.remove(ticket->bytes);
  } else {
    result.source = Origin::heuristic;
  }
  dispatcher_.push(ticket);
}

void DeviceService::on_ran(const TicketPtr& ticket, const Ran& ran) {
  quiet_at_ = std::max(quiet_at_, Clock::now() + kIdleAfter);
  if (!ran.failure) {
    const Job& job = ticket->job;
    if (job.tune == Tune::automatic && !job.work.problem.deterministic && !ticket->choice->searched()) {
      wishes_.add(ticket->bytes, job, ran.device_us);
    }
    ticket->result.device_us = ran.device_us;
    ticket->finish(State::done);
  } else if (ran.failure->code == Code::out_of_memory && !std::exchange(ticket->runs_alone, true)) {
    dispatcher_.push(ticket);
  } else if (ran.failure->code == Code::out_of_memory && !std::exchange(ticket->needs_lean_plan, true)) {
    tuner_->request(ticket, Tune::off);
  } else if (ran.plan_is_stale && !std::exchange(ticket->was_replanned, true)) {
    spdlog::warn("the plan for {} no longer builds: {}", ticket->result.key, ran.failure->message);
    book_->distrust(ticket->bytes);
    find_plan(ticket);
  } else {
    ticket->finish(State::failed, ran.failure);
  }
}

/// Waiting for the events that have already arrived is what makes a batch. No time passes for it.
void DeviceService::advance_soon() {
  if (is_open() && !advance_timer_.is_set()) advance_timer_.set({}, [this] { advance(); });
}

void DeviceService::advance() {
  if (!tuner_->holds_device() && (is_jobs_turn_ || !tuner_->wants_device())) {
    dispatcher_.dispatch();
    is_jobs_turn_ = !tuner_->wants_device();
  }
  if (dispatcher_.is_reserved()) return;
  const std::size_t queued = dispatcher_.queued();
  const bool is_running = dispatcher_.running() > 0;
  const bool wanted_device = tuner_->wants_device();
  tuner_->advance({.is_running = is_running, .is_recent = is_running || queued > 0 || Clock::now() < quiet_at_});
  if (wanted_device && !tuner_->wants_device()) {
    is_jobs_turn_ = true;
    advance_soon();
  }
  if (dispatcher_.queued() > queued) advance_soon();
  if (!is_running && queued == 0) consider_idle_search();
}

void DeviceService::consider_idle_search() {
  const auto now = Clock::now();
  if (tuner_->tasks() == 0 && wishes_.size() == 0) return;
  if (now < quiet_at_) {
    idle_timer_.set(quiet_at_ - now, [this] { advance(); });
  } else if (tuner_->tasks() == 0 && !idle_timer_.is_set()) {
    // The timer asks again if the answer is lost with the worker, or if the allowance has to refill first.
    idle_timer_.set(WishList::kRefill, [this] { advance(); });
    if (wishes_.has_eligible(now)) dispatcher_.probe(tuner_->worker_pid() != 0 ? 2 : 1);
  }
}

void DeviceService::on_probed(bool in_use) {
  idle_timer_.cancel();
  if (in_use) {
    quiet_at_ = Clock::now() + kBackOff;
  } else if (const auto wish = load() == 0 ? wishes_.take(Clock::now()) : std::nullopt) {
    tuner_->request_idle(wish->problem, wish->line);
  }
  advance_soon();
}

json::object DeviceService::status() const {
  return {{"device", name_.text()},
          {"environment", to_json(book_->environment())},
          {"memory_bytes", memory_bytes_},
          {"queued", dispatcher_.queued()},
          {"running", dispatcher_.running()},
          {"tuning", tuner_->tasks()},
          {"awaiting_search", wishes_.size()},
          {"searches", tuner_->searches()},
          {"worker_pid", dispatcher_.worker_pid()},
          {"searcher_pid", tuner_->worker_pid()}};
}

}  // namespace fkq
