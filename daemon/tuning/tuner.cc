#include "daemon/tuning/tuner.h"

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
/// A hang takes long to notice, so a plugin is set aside once it has hung on this many problems.
constexpr std::size_t kMostHungProblems = 3;
/// Picks by rule count as equally urgent up to this much work, and then by factors of 16.
constexpr double kQuickWork = 1e8;
/// The serving worker and the searching one.
constexpr int kOwnProcesses = 2;

int urgency_of(const SearchRequest& request) {
  if (request.effort == Tune::automatic) return 0;
  if (request.effort == Tune::exhaustive) return 1;
  if (request.effort == Tune::now) return 2;
  const double work = flops(request.problem) + 100 * static_cast<double>(request.problem.bytes());
  return 100 - std::ilogb(std::max(work / kQuickWork, 1.0)) / 4;
}

}  // namespace

bool Tuner::Task::is_abandoned() const {
  return !waiters.empty() && std::ranges::all_of(waiters, &Ticket::is_finished);
}

Tuner::Tuner(DeviceContext& device, Events events)
    : device_(device), events_(std::move(events)), linger_(device.loop) {}

Tune Tuner::effort_for(const Job& job) {
  return job.tune >= Tune::now && !job.work.problem.deterministic ? job.tune : Tune::off;
}

void Tuner::request(const TicketPtr& ticket, Tune effort) {
  ticket->awaits_plan = true;
  const Problem& problem = ticket->recipe->problem();
  const auto unchecked = device_.choices->find_unchecked(problem, ticket->recipe->bytes, effort);
  if (unchecked) effort = Tune::off;
  for (Tasks* tasks : {&active_, &pending_}) {
    for (Task& task : *tasks) {
      if (task.request.effort != effort || task.bytes != ticket->recipe->bytes || task.is_private ||
          ticket->needs_lean_plan || (unchecked && !task.unchecked))
        continue;
      task.waiters.push_back(ticket);
      return;
    }
  }
  Task task{{.problem = problem, .effort = effort, .own_processes = kOwnProcesses},
            ticket->recipe->bytes,
            ticket->recipe->job.line,
            {ticket}};
  task.urgency = urgency_of(task.request);
  task.is_private = task.runs_alone = ticket->needs_lean_plan;
  task.unchecked = unchecked;
  if (unchecked) {
    task.request.hint = unchecked->plan;
  } else if (const Problem twin = plain_twin(problem); effort == Tune::off) {
    // A hint is checked anyway.
    auto choice = device_.choices->find(twin, canonical_bytes(twin));
    if (!choice) choice = device_.choices->find_unchecked(twin, canonical_bytes(twin), Tune::off);
    if (choice && choice->is_tuned()) task.request.hint = choice->plan;
  }
  pending_.push_back(std::move(task));
}

void Tuner::try_plan(const Problem& problem, const std::optional<Plan>& plan, Tried then) {
  Task task{{.problem = problem, .hint = plan, .own_processes = kOwnProcesses}, canonical_bytes(problem)};
  task.urgency = urgency_of(task.request);
  task.is_private = true;
  task.then = std::move(then);
  pending_.push_back(std::move(task));
}

void Tuner::request_idle(const Problem& problem, const std::string& line) {
  pending_.push_back({{.problem = problem, .effort = Tune::automatic, .own_processes = kOwnProcesses},
                      canonical_bytes(problem),
                      line});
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
  const Task* task = next != pending_.end() ? &*next : (active_.empty() ? nullptr : &active_.back());
  if (task == nullptr || task->waiters.empty() || !(task->runs_alone || task->trying.is_timed)) return std::nullopt;
  return task->waiters.front()->uid;
}

/// Another task may have made the choice meanwhile, or the clients may have left.
bool Tuner::settle_without_worker(Task& task) {
  if (const auto choice =
          device_.choices->find(task.request.problem, task.bytes, task.is_idle() ? Tune::now : task.request.effort);
      choice && !task.is_private) {
    hand_over(task, choice, false);
    return true;
  }
  return task.is_abandoned();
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
    for (Candidate& ban : device_.choices->bans(task.bytes)) {
      const auto is_same = [&](const Candidate& known) {
        return std::tie(known.plan, known.plugin, known.rejected) == std::tie(ban.plan, ban.plugin, ban.rejected);
      };
      if (std::ranges::none_of(task.request.banned, is_same)) task.request.banned.push_back(std::move(ban));
    }
    if (task.request.effort != Tune::off) task.request.earlier_winners = device_.choices->earlier_winners(task.bytes);
    start(next);
    return;
  }
  if (active_.empty()) {
    if (worker_ && !linger_.is_set()) linger_.set(kLinger, [this] { worker_->abandon(), stop_worker(); });
    return;
  }
  Task& task = active_.back();
  if ((task.is_idle() && traffic.is_recent) || (task.trying.is_timed && traffic.is_running)) return;
  task.awaits_turn = false;
  instruct(Turn{});
}

void Tuner::instruct(const Instruction& instruction) {
  const Problem& problem = active_.back().request.problem;
  worker_->send(instruction);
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
  if (task.waiters.empty()) return;
  device_.shares.charge(task.waiters.front()->uid, task.trying.is_timed ? spent : std::min(spent, kMostUntimedUs));
}

void Tuner::start(Tasks::const_iterator task) {
  linger_.cancel();
  if (task->runs_alone && !active_.empty()) stop_worker();
  active_.splice(active_.end(), pending_, task);
  try {
    if (!worker_) {
      refusal_.clear();
      worker_ =
          std::make_unique<WorkerProcess>(device_.loop, device_.name, "search",
                                          WorkerProcess::Events{[this](Report report) { on_report(std::move(report)); },
                                                                [this](const Loss& loss) { on_lost(loss); }});
      worker_->send(device_.plugins.instruction, device_.plugins.copies);
    }
    worker_->send(LimitMemory{device_.config.memory_limit ? device_.free_bytes() : device_.memory_bytes});
    instruct(task->request);
  } catch (const Error& error) {
    on_lost({error.what()});
  }
}

void Tuner::drop_abandoned() {
  if (std::ranges::any_of(active_, &Task::is_abandoned)) worker_->abandon(), stop_worker();
  pending_.remove_if([](const Task& task) { return task.is_abandoned(); });
}

void Tuner::drop_all() {
  stop_worker();
  for (const Task& task : std::exchange(pending_, {})) {
    if (task.then) task.then({Failure{Code::denied, device_.label + " was drained before it had checked the plan"}});
  }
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
    return conclude(task, *tuning);
  }
  const auto& failure = std::get<Failure>(searched.outcome);
  if (failure.code == Code::out_of_memory && !task.waiters.empty() && !std::exchange(task.runs_alone, true))
    return start_again(std::move(task));
  if (task.unchecked && failure.code == Code::unsupported && !task.has_skipped && still_unchecked(task))
    device_.choices->suspend(task.request.problem, failure.message);
  give_up(task, failure);
}

void Tuner::start_again(Task task) {
  task.trying = {};
  pending_.push_front(std::move(task));
}

/// The choice may have been forgotten or replaced during its check.
ChoiceCache::ChoicePtr Tuner::still_unchecked(const Task& task) const {
  auto present = device_.choices->find_unchecked(task.request.problem, task.bytes, Tune::off);
  return present && describe(present->plan) == describe(task.unchecked->plan) ? present : nullptr;
}

void Tuner::judge_unchecked(const Task& task, const Tuning& tuning) {
  const auto present = still_unchecked(task);
  if (!present) return;
  ChoiceCache& choices = *device_.choices;
  const Problem& problem = task.request.problem;
  const Candidate& verdict = tuning.evidence.front();
  if (verdict.rejected.empty()) return choices.confirm(problem, *present, tuning.choice.plan);
  const bool has_passed_before = present->is_checked && present->check_version >= kCheckVersion;
  if (verdict.is_wrong || is_for_fault(verdict) || !(has_passed_before || present->is_pinned)) {
    choices.reject(problem, verdict.rejected);
  } else {
    choices.suspend(problem, verdict.rejected);
  }
  choices.put(problem, task.line, tuning);
}

void Tuner::conclude(const Task& task, Tuning tuning) {
  const Problem& problem = task.request.problem;
  Choice& choice = tuning.choice;
  if (task.has_skipped && choice.searched()) choice.is_incomplete = true;
  if (task.has_skipped && !choice.searched()) tuning.is_temporary = true;
  if (choice.searched()) {
    ++searches_;
    spdlog::info("{}: searched {} ({}): {:.1f} us with {}", device_.label, key_of(task.bytes), describe(problem),
                 choice.time_us, describe(choice.plan));
  }
  if (task.is_private || tuning.is_temporary) return hand_over(task, std::make_shared<const Choice>(choice), true);
  if (!task.unchecked) return hand_over(task, device_.choices->put(problem, task.line, tuning), true);

  judge_unchecked(task, tuning);
  // Each waiter looks again: the one that asked for a search may now need it after all.
  for (const TicketPtr& ticket : task.waiters) {
    if (!ticket->is_finished) request(ticket, effort_for(ticket->recipe->job));
  }
}

/// Keeps a candidate out of this task.
const Candidate& Tuner::exclude(Task& task, const std::string& plan, const std::string& why) const {
  Candidate& excluded = task.request.banned.emplace_back(Candidate{.plan = plan, .rejected = why});
  const std::vector<FamilyInfo>& families = device_.choices->families();
  const auto family = std::ranges::find(families, parse_plan(plan).kernel.family, &FamilyInfo::name);
  if (family != families.end()) excluded.plugin = family->plugin;
  return excluded;
}

void Tuner::count_hang(const std::string& plugin, const std::string& bytes) {
  std::set<std::string>& problems = hung_problems_[plugin];
  problems.insert(bytes);
  if (problems.size() < kMostHungProblems) return;
  problems.clear();
  device_.on_plugin_fault(plugin, fmt::format("it has hung on {} problems", kMostHungProblems));
}

void Tuner::on_lost(const Loss& loss) {
  const std::string cause = refusal_.empty() ? loss.reason : refusal_;
  spdlog::error("{}: the searching worker is lost: {}", device_.label, cause);
  if (!loss.plugin.empty() && !loss.was_killed) {
    device_.on_plugin_fault(loss.plugin, "as it was being loaded, " + cause);
  } else if (!active_.empty()) {
    Task& task = active_.back();
    const std::string suspect = task.awaits_turn ? "" : task.trying.candidate;
    const std::string kernel = suspect.empty() ? "" : describe(Plan{.kernel = parse_plan(suspect).kernel});
    if (!suspect.empty() && !loss.was_killed) {
      const Candidate ban = exclude(task, suspect, std::string(kBannedForFault) + cause);
      device_.choices->ban(task.bytes, ban);
      if (loss.has_hung && !ban.plugin.empty()) count_hang(ban.plugin, task.bytes);
    } else if (!suspect.empty() && std::ranges::count(task.suspects, kernel) >= kMostBlamelessLosses) {
      // It may be what the host runs out of memory for. That says nothing of another day.
      exclude(task, suspect, "skipped this time: " + cause);
      task.has_skipped = true;
    } else {
      task.suspects.push_back(kernel);
      const bool is_hopeless = !loss.was_killed && std::ranges::count(task.suspects, "") > kMostBlamelessLosses;
      if (task.suspects.size() > kMostLosses || is_hopeless) {
        give_up(task, {Code::device_fault, fmt::format("{} cannot check a plan: {}", device_.label, cause)});
        active_.pop_back();
      }
    }
  }
  stop_worker();
  events_.on_change();
}

void Tuner::hand_over(const Task& task, const std::shared_ptr<const Choice>& choice, bool is_fresh) const {
  for (const TicketPtr& ticket : task.waiters) {
    ticket->awaits_plan = false;
    if (ticket->is_finished) continue;
    if (std::exchange(is_fresh, false) && task.request.effort != Tune::off) ticket->source = Origin::searched;
    events_.on_chosen(ticket, choice);
  }
}

void Tuner::give_up(const Task& task, const Failure& failure) const {
  if (task.then) task.then({failure});
  if (task.is_idle()) spdlog::warn("the search for {} failed: {}", key_of(task.bytes), failure.message);
  for (const TicketPtr& ticket : task.waiters) {
    ticket->awaits_plan = false;
    events_.on_failed(ticket, failure);
  }
}

}  // namespace fkq
