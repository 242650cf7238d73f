#include "daemon/tuning/tuner.h"

#include <algorithm>

#include <spdlog/spdlog.h>

#include "kernels/plan/floor.h"
#include "kernels/problem/key.h"

namespace fkq {

void Tuner::request(const TicketPtr& ticket, Tune effort) {
  ticket->awaits_plan = true;
  Attempt attempt = device_.choices->attempt_for(ticket->recipe->problem(), effort);
  const auto does_the_same = [&](const Task& task) {
    return task.bytes == ticket->recipe->bytes && task.request.effort == attempt.request.effort && !task.is_private &&
           !task.on_ended && (task.unchecked || !attempt.unchecked);
  };
  for (Tasks* tasks : {&active_, &pending_}) {
    const auto task = std::ranges::find_if(*tasks, does_the_same);
    if (task != tasks->end() && !ticket->needs_lean_plan) return task->waiters.push_back(ticket);
  }
  Task& task = pending_.emplace_back(std::move(attempt), ticket->recipe->job.line);
  task.waiters = {ticket};
  task.is_private = task.runs_alone = ticket->needs_lean_plan;
}

void Tuner::try_plan(const Problem& problem, const std::optional<Plan>& plan, Tried then) {
  Task& task = pending_.emplace_back(Attempt{{.problem = problem, .hint = plan}}, "");
  task.is_private = true;
  task.then = std::move(then);
}

void Tuner::request_background(Attempt attempt, const std::string& line, decltype(SearchTask::on_ended) on_ended) {
  Task& task = pending_.emplace_back(std::move(attempt), line);
  task.urgency = Task::kIdleUrgency;
  task.on_ended = std::move(on_ended);
}

void Tuner::hurry_background(std::uint32_t uid) {
  for (Tasks* tasks : {&active_, &pending_}) {
    const auto task = std::ranges::find_if(*tasks, &Task::is_idle);
    if (task == tasks->end()) continue;
    task->hurried_by = uid;
    task->urgency = Task::kSearchUrgency;
  }
}

void Tuner::drop_background() {
  if (std::ranges::any_of(active_, &Task::is_idle)) abandon_worker();
  pending_.remove_if([](const Task& task) { return task.is_idle(); });
}

void Tuner::dismiss_if_idle() {
  if (worker_ && tasks() == 0) abandon_worker();
}

Tuner::Tasks::const_iterator Tuner::most_urgent() const {
  const auto standing = [&](const Task& task) {
    return task.waiters.empty() ? 0 : device_.shares.standing(task.waiters.front()->uid);
  };
  const auto task = std::ranges::max_element(pending_, [&](const Task& one, const Task& other) {
    if (one.urgency != other.urgency || one.waiters.empty() || other.waiters.empty())
      return one.urgency < other.urgency;
    return one.waiters.front()->uid != other.waiters.front()->uid && standing(one) > standing(other);
  });
  return task != pending_.end() && (active_.empty() || task->urgency > active_.back().urgency) ? task : pending_.end();
}

bool Tuner::holds_device() const {
  if (active_.empty()) return false;
  const Task& task = active_.back();
  return task.runs_alone || (task.trying.is_timed && !task.awaits_turn);
}

std::optional<std::uint32_t> Tuner::claimant() const {
  if (!active_.empty() && !active_.back().awaits_turn) return std::nullopt;
  const auto next = most_urgent();
  if (next == pending_.end() && active_.empty()) return std::nullopt;
  const Task& task = next != pending_.end() ? *next : active_.back();
  return task.runs_alone || task.trying.is_timed ? task.user() : std::nullopt;
}

/// Another task may have made the choice meanwhile, or the clients may have left.
bool Tuner::settle_without_worker(Task& task) {
  const Tune effort = task.request.effort == Tune::automatic ? Tune::now : task.request.effort;
  const ChoicePtr choice = device_.choices->find(task.request.problem, task.bytes, effort);
  if (!choice || task.is_private) return task.is_abandoned();
  hand_over(task, choice, false);
  if (task.on_ended) task.on_ended(std::nullopt);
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
    if ((task.is_idle() && traffic.is_recent) || (task.runs_alone && traffic.is_running)) return;
    task.add_history(*device_.choices);
    start(next);
    return;
  }
  if (active_.empty()) {
    // The worker stays this long after its last task, since starting one takes a second.
    constexpr std::chrono::seconds kLinger{20};
    if (worker_ && !linger_.is_set()) linger_.set(kLinger, [this] { abandon_worker(); });
    return;
  }
  Task& task = active_.back();
  if ((task.is_idle() && traffic.is_recent) || (task.trying.is_timed && traffic.is_running)) return;
  task.awaits_turn = false;
  worker_->send(Turn{});
  begin_turn();
}

void Tuner::begin_turn() {
  const Problem& problem = active_.back().request.problem;
  worker_->set_deadline(device_.config.hang_limit + time_allowed(device_.name, flops(problem), problem.bytes()));
  turn_began_ = Clock::now();
  running_time_before_turn_ = worker_->running_time();
}

/// A turn that is not timed mostly takes the host's time, and shares the device.
void Tuner::charge_for_turn(const Task& task) {
  constexpr double kMostUntimedUs = 500;
  // Nobody is charged for a pause. Running time is exact only to two ticks.
  const auto most = worker_->running_time() - running_time_before_turn_ + 2 * RunningTime::kTick;
  const double spent = std::chrono::duration<double, std::micro>(std::min(Clock::now() - turn_began_, most)).count();
  if (const auto uid = task.user())
    device_.shares.charge(*uid, task.trying.is_timed ? spent : std::min(spent, kMostUntimedUs));
}

void Tuner::start(Tasks::const_iterator task) {
  linger_.cancel();
  if (task->runs_alone && !active_.empty()) stop_worker();
  active_.splice(active_.end(), pending_, task);
  const bool needs_worker = !worker_;
  try {
    if (needs_worker) {
      refusal_.clear();
      const WorkerProcess::Events events{std::bind_front(&Tuner::on_report, this),
                                         std::bind_front(&Tuner::on_lost, this)};
      worker_ = std::make_unique<WorkerProcess>(device_.loop, start_worker(device_.name, "search"), events);
      worker_->send(device_.plugins.instruction, device_.plugins.copies);
    }
    worker_->send(LimitMemory{device_.config.memory_limit ? device_.free_bytes() : device_.memory_bytes});
    worker_->send(task->request);
    // A new worker's first turn begins at its `Hello`.
    if (!needs_worker) begin_turn();
  } catch (const Error& error) {
    on_lost({error.what()});
  }
}

void Tuner::drop_abandoned() {
  if (std::ranges::any_of(active_, &Task::is_abandoned)) abandon_worker();
  pending_.remove_if([](const Task& task) { return task.is_abandoned(); });
}

void Tuner::drop_all() {
  stop_worker();
  for (const Task& task : std::exchange(pending_, {})) {
    const Failure failure{Code::denied, device_.label + " was drained before it had checked the plan"};
    if (task.then) task.then({failure});
    if (task.on_ended) task.on_ended(failure);
  }
}

void Tuner::abandon_worker() {
  worker_->abandon();
  stop_worker();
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
    if (hello->failure) {
      refusal_ = hello->failure->message;
    } else if (hello->environment != device_.choices->environment()) {
      refusal_ = fmt::format("the libraries have changed to {} under a running worker: drain and resume the device",
                             hello->environment.libraries);
      worker_->set_deadline({});
    } else {
      begin_turn();
    }
    return;
  }
  if (active_.empty() || !refusal_.empty()) return;
  worker_->clear_deadline();
  charge_for_turn(active_.back());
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
    // A person may have banned the winner meanwhile.
    if (device_.choices->is_banned(task.bytes, tuning->choice.plan)) return start_again(std::move(task));
    if (task.then) return task.then(searched);
    conclude(task, *tuning);
    if (task.on_ended) task.on_ended(std::nullopt);
    return;
  }
  const auto& failure = std::get<Failure>(searched.outcome);
  if (failure.code == Code::out_of_memory && !task.waiters.empty() && !std::exchange(task.runs_alone, true))
    return start_again(std::move(task));
  if (task.unchecked && failure.code == Code::unsupported && !task.has_skipped &&
      task.still_unchecked(*device_.choices))
    device_.choices->withdraw(task.request.problem, failure.message);
  give_up(task, failure);
}

void Tuner::start_again(Task task) {
  task.trying = {};
  pending_.push_front(std::move(task));
}

void Tuner::conclude(const Task& task, const Tuning& tuning) {
  if (const Choice& choice = tuning.choice; choice.searched()) {
    ++searches_;
    spdlog::info("{}: searched {} ({}): {:.1f} us with {}", device_.label, key_of(task.bytes),
                 describe(task.request.problem), choice.time_us, describe(choice.plan));
  }
  if (const ChoicePtr choice = task.conclude(*device_.choices, tuning)) return hand_over(task, choice, true);
  // Each waiter looks again: the one that asked for a search may now need it after all.
  for (const TicketPtr& ticket : task.waiters) {
    if (!ticket->is_finished) request(ticket, effort_for(ticket->recipe->job));
  }
}

void Tuner::on_lost(Loss loss) {
  if (!refusal_.empty()) loss.reason = refusal_;
  spdlog::error("{}: the searching worker is lost: {}", device_.label, loss.reason);
  if (!loss.plugin.empty() && !loss.was_killed) {
    device_.on_plugin_fault(loss.plugin, "as it was being loaded, " + loss.reason);
  } else if (!active_.empty() && !active_.back().survive(device_, loss)) {
    give_up(active_.back(),
            {Code::device_fault, fmt::format("{} cannot check a plan: {}", device_.label, loss.reason)});
    active_.pop_back();
  }
  stop_worker();
  events_.on_change();
}

void Tuner::hand_over(const Task& task, const ChoicePtr& choice, bool is_fresh) const {
  for (const TicketPtr& ticket : task.waiters) {
    ticket->awaits_plan = false;
    if (ticket->is_finished) continue;
    if (std::exchange(is_fresh, false) && task.request.effort != Tune::off) ticket->source = Origin::searched;
    events_.on_chosen(ticket, choice);
  }
}

void Tuner::give_up(const Task& task, const Failure& failure) const {
  if (task.then) task.then({failure});
  if (task.on_ended) {
    spdlog::warn("the search for {} failed: {}", key_of(task.bytes), failure.message);
    task.on_ended(failure);
  }
  for (const TicketPtr& ticket : task.waiters) {
    ticket->awaits_plan = false;
    events_.on_failed(ticket, failure);
  }
}

}  // namespace fkq
