// Which of one device's checks and searches has the turn, and the disposable worker that runs them.
#pragma once

#include <list>

#include "daemon/tuning/search_task.h"

namespace fkq {

/// Picks by rule go first, the smaller problem before one far larger; then searches that a job waits for; then idle
/// searches. A more urgent task runs between two launches of a less urgent one. Among equals, the user with the lowest
/// standing goes first. A candidate that crashes or hangs the worker is banned, and its task starts again without it.
class Tuner {
 public:
  struct Events {
    std::function<void(const TicketPtr&, const ChoicePtr&)> on_chosen;
    std::function<void(const TicketPtr&, const Failure&)> on_failed;
    /// Called last, after anything that may allow more to happen.
    Callback on_change;
  };

  /// What the serving worker is doing.
  struct Traffic {
    bool is_running = false;
    /// Jobs have been at work lately, so an idle search gives way.
    bool is_recent = false;
  };

  Tuner(DeviceContext& device, Events events) : device_(device), events_(std::move(events)) {}

  using Tried = std::function<void(const Searched&)>;

  /// A choice that would do, but needs the check, is checked in place of any search.
  void request(const TicketPtr& ticket, Tune effort);
  /// Checks `plan`, and picks by rule if it fails or there is none. It stores nothing.
  void try_plan(const Problem& problem, const std::optional<Plan>& plan, Tried then);
  /// For a problem that no job waits for, one at a time. It gives way to jobs, and stores what it finds.
  void request_background(Attempt attempt, const std::string& line, decltype(SearchTask::on_ended) on_ended);
  /// From now on that task counts as a search for one of this user's jobs.
  void hurry_background(std::uint32_t uid);
  /// Forgets it, and ends the worker if it has begun.
  void drop_background();
  /// Ends the worker now, if it has nothing to do.
  void dismiss_if_idle();
  /// Starts a task or grants a turn, if it can.
  void advance(const Traffic& traffic);
  /// Ends the work for jobs that were cancelled.
  void drop_abandoned();
  /// For when no job waits: ends the worker and every task.
  void drop_all();
  /// Frees all that the worker holds on the device. Its tasks start again at the next `advance`.
  void stop_worker();

  /// Whether a job dispatched now would disturb a measurement.
  [[nodiscard]] bool holds_device() const;
  /// The user whose job waits for a search that wants the device next.
  [[nodiscard]] std::optional<std::uint32_t> claimant() const;
  [[nodiscard]] std::size_t tasks() const { return pending_.size() + active_.size(); }
  [[nodiscard]] std::int64_t searches() const { return searches_; }
  [[nodiscard]] pid_t worker_pid() const { return worker_ ? worker_->pid() : 0; }

 private:
  using Task = SearchTask;
  using Tasks = std::list<Task>;

  [[nodiscard]] Tasks::const_iterator most_urgent() const;
  bool settle_without_worker(Task& task);
  void abandon_worker();
  void begin_turn();
  void charge_for_turn(const Task& task);
  void start(Tasks::const_iterator task);
  void start_again(Task task);
  void conclude(const Task& task, const Tuning& tuning);
  void hand_over(const Task& task, const ChoicePtr& choice, bool is_fresh) const;
  void give_up(const Task& task, const Failure& failure) const;
  void on_report(Report report);
  void on_searched(const Searched& searched);
  void on_lost(Loss loss);

  DeviceContext& device_;
  Events events_;
  Tasks pending_;
  /// Innermost last.
  Tasks active_;
  std::unique_ptr<WorkerProcess> worker_;
  std::string refusal_;
  Timer linger_{device_.loop};
  Clock::time_point turn_began_;
  RunningTime::Duration running_time_before_turn_{};
  std::int64_t searches_ = 0;
};

}  // namespace fkq
