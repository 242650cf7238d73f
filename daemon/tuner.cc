#include "daemon/tuner.h"

#include <algorithm>
#include <cmath>

#include <spdlog/spdlog.h>

#include "kernels/plan/floor.h"
#include "kernels/problem/key.h"

namespace fkq {
namespace {

/// The worker stays this long after its last task, since starting one takes a second.
constexpr std::chrono::seconds kLinger{20};
constexpr int kMostLosses = 24;
constexpr int kMostBlamelessLosses = 2;
/// Picks by rule count as equally urgent up to this much work, and then by factors of 16.
constexpr double kQuickWork = 1e8;
/// The serving worker and the searching one.
constexpr int kOwnProcesses = 2;

}  // namespace

int Tuner::Task::urgency() const {
  if (request.effort == Tune::automatic) return 0;
  if (request.effort == Tune::exhaustive) return 1;
  if (request.effort == Tune::now) return 2;
  const double work = flops(request.problem) + 100 * static_cast<double>(request.problem.bytes());
  return 100 - std::ilogb(std::max(work / kQuickWork, 1.0)) / 4;
}

bool Tuner::Task::is_abandoned() const {
  return !waiters.empty() && std::ranges::all_of(waiters, [](const TicketPtr& one) { return one->is_abandoned(); });
}

Tuner::Tuner(EventLoop& loop, DeviceName device, ChoiceBook& book, Events events)
    : loop_(loop), device_(std::move(device)), book_(book), events_(std::move(events)), linger_(loop) {}

void Tuner::request(const TicketPtr& ticket, Tune effort) {
  for (Tasks* tasks : {&active_, &pending_}) {
    for (Task& task : *tasks) {
      if (task.request.effort != effort || task.bytes != ticket->bytes || ticket->needs_lean_plan) continue;
      task.waiters.push_back(ticket);
      return;
    }
  }
  const Problem& problem = ticket->job.work.problem;
  Task task{{.problem = problem, .effort = effort, .own_processes = kOwnProcesses},
            ticket->bytes,
            ticket->job.line,
            {ticket}};
  task.is_private = task.runs_alone = ticket->needs_lean_plan;
  if (const auto twin = book_.find(canonical_bytes(plain_twin(problem)), Tune::now); twin && effort == Tune::off) {
    task.request.hint = twin->plan;
  }
  pending_.push_back(std::move(task));
}

void Tuner::request_idle(const Problem& problem, const std::string& line) {
  pending_.push_back({{.problem = problem, .effort = Tune::automatic, .own_processes = kOwnProcesses},
                      canonical_bytes(problem),
                      line});
}

Tuner::Tasks::const_iterator Tuner::most_urgent() const {
  const auto task = std::ranges::max_element(pending_, {}, &Task::urgency);
  return task != pending_.end() && (active_.empty() || task->urgency() > active_.back().urgency()) ? task
                                                                                                   : pending_.end();
}

bool Tuner::holds_device() const {
  if (active_.empty()) return false;
  const Task& task = active_.back();
  return task.runs_alone || (task.trying.is_timed && !task.awaits_turn);
}

bool Tuner::wants_device() const {
  if (const auto next = most_urgent(); next != pending_.end()) return next->runs_alone && !next->waiters.empty();
  return !active_.empty() && active_.back().awaits_turn && active_.back().trying.is_timed &&
         !active_.back().waiters.empty();
}

/// Another task may have made the choice meanwhile, or the clients may have left.
bool Tuner::settle_without_worker(Task& task) {
  const bool is_idle = task.request.effort == Tune::automatic;
  if (const auto choice = book_.find(task.bytes, is_idle ? Tune::now : task.request.effort);
      choice && !task.is_private) {
    hand_over(task, choice, false);
    return true;
  }
  if (!task.is_abandoned()) return false;
  for (const TicketPtr& ticket : task.waiters) ticket->finish(State::cancelled);
  return true;
}

void Tuner::advance(const Traffic& traffic) {
  if (!active_.empty() && !active_.back().awaits_turn) return;
  for (auto next = most_urgent(); next != pending_.end(); next = most_urgent()) {
    Task& task = *pending_.erase(next, next);
    if (settle_without_worker(task)) {
      pending_.erase(next);
      continue;
    }
    if ((task.waiters.empty() && traffic.is_recent) || (task.runs_alone && traffic.is_running)) return;
    start(next);
    return;
  }
  if (active_.empty()) {
    if (worker_ && !linger_.is_set()) linger_.set(kLinger, [this] { stop_worker(); });
    return;
  }
  Task& task = active_.back();
  if ((task.waiters.empty() && traffic.is_recent) || (task.trying.is_timed && traffic.is_running)) return;
  task.awaits_turn = false;
  worker_->send(Turn{});
  worker_->set_deadline(deadline_for(device_, task.request.problem));
}

void Tuner::start(Tasks::const_iterator task) {
  linger_.cancel();
  if (task->runs_alone && !active_.empty()) stop_worker();
  active_.splice(active_.end(), pending_, task);
  try {
    if (!worker_) {
      refusal_.clear();
      worker_ = std::make_unique<WorkerProcess>(
          loop_, device_, "search",
          WorkerProcess::Events{[this](Report report) { on_report(std::move(report)); },
                                [this](const std::string& reason) { on_lost(reason); }});
    }
    worker_->send(task->request);
    worker_->set_deadline(deadline_for(device_, task->request.problem));
  } catch (const Error& error) {
    on_lost(error.what());
  }
}

void Tuner::drop_abandoned() {
  if (std::ranges::any_of(active_, &Task::is_abandoned)) stop_worker();
  pending_.remove_if([&](Task& task) { return task.is_abandoned() && settle_without_worker(task); });
}

void Tuner::stop_worker() {
  worker_.reset();
  linger_.cancel();
  for (Task& task : active_) {
    task.trying = {};
    task.awaits_turn = false;
  }
  pending_.splice(pending_.begin(), active_);
}

void Tuner::on_report(Report report) {
  if (const auto* hello = std::get_if<Hello>(&report)) {
    if (hello->failure) refusal_ = hello->failure->message;
    return;
  }
  if (active_.empty()) return;
  worker_->clear_deadline();
  if (auto* trying = std::get_if<Trying>(&report)) {
    active_.back().trying = std::move(*trying);
    active_.back().awaits_turn = true;
  } else if (const auto* searched = std::get_if<Searched>(&report)) {
    on_searched(*searched);
  }
  events_.on_change();
}

void Tuner::on_searched(const Searched& searched) {
  Task task = std::move(active_.back());
  active_.pop_back();
  if (const auto* tuning = std::get_if<Tuning>(&searched.outcome)) {
    const Choice& choice = tuning->choice;
    if (choice.searched()) {
      ++searches_;
      spdlog::info("{}: searched {} ({}): {:.1f} us with {}", device_.text(), key_of(task.bytes),
                   describe(task.request.problem), choice.time_us, describe(choice.plan));
    }
    const bool is_kept = !task.is_private && !tuning->is_makeshift;
    hand_over(task,
              is_kept ? book_.put(task.request.problem, task.line, *tuning) : std::make_shared<const Choice>(choice),
              true);
    return;
  }
  const auto& failure = std::get<Failure>(searched.outcome);
  if (failure.code == Code::out_of_memory && !task.waiters.empty() && !std::exchange(task.runs_alone, true)) {
    task.trying = {};
    pending_.push_front(std::move(task));
  } else {
    give_up(task, failure);
  }
}

void Tuner::on_lost(const std::string& reason) {
  const std::string cause = refusal_.empty() ? reason : refusal_;
  spdlog::error("{}: the searching worker is lost: {}", device_.text(), cause);
  if (!active_.empty()) {
    Task& task = active_.back();
    // One loss may be an accident, such as the host's running out of memory.
    const std::string suspect = task.awaits_turn ? "" : task.trying.candidate;
    if (!suspect.empty() && std::ranges::count(task.suspects, suspect) > 0) {
      task.request.banned.push_back({.plan = suspect, .rejected = "banned: " + cause});
    }
    task.suspects.push_back(suspect);
    if (task.suspects.size() > kMostLosses || std::ranges::count(task.suspects, "") > kMostBlamelessLosses) {
      give_up(task, {Code::device_fault, fmt::format("{} cannot check a plan: {}", device_.text(), cause)});
      active_.pop_back();
    }
  }
  stop_worker();
  events_.on_change();
}

void Tuner::hand_over(const Task& task, const std::shared_ptr<const Choice>& choice, bool is_fresh) const {
  for (const TicketPtr& ticket : task.waiters) {
    ticket->choice = choice;
    if (std::exchange(is_fresh, false) && task.request.effort != Tune::off) ticket->result.source = Origin::searched;
    events_.on_chosen(ticket);
  }
}

void Tuner::give_up(const Task& task, const Failure& failure) {
  if (task.waiters.empty()) spdlog::warn("the search for {} failed: {}", key_of(task.bytes), failure.message);
  for (const TicketPtr& ticket : task.waiters) ticket->finish(State::failed, failure);
}

}  // namespace fkq
