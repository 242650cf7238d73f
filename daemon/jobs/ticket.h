// A job on its way through the daemon, or work that the daemon does on behalf of jobs.
#pragma once

#include <chrono>

#include "daemon/jobs/recipe.h"

namespace fkq {

/// A problem and its chosen plan, as one device's worker knows them.
struct Program : LocallyShared<Program> {
  Problem problem;
  std::shared_ptr<const Choice> choice;
  /// The plan in words.
  std::string text;
  Leases definitions;
  /// The best time of a launch so far, or a guess until `is_measured`.
  double estimate_us = 0;
  /// What a job last cost, which is less where jobs merge.
  double cost_us = 0;
  bool is_measured = false;
  /// The `ChoiceCache` that `choice` is from, and its revision when the choice was last found there.
  const void* choices = nullptr;
  std::uint64_t revision = 0;
};

using ProgramPtr = LocalPtr<Program>;
using TicketPtr = LocalPtr<Ticket>;

/// A device, as tickets see it.
class Scheduler {
 public:
  /// Takes a new ticket.
  virtual void submit(const TicketPtr& ticket) = 0;
  /// Something that the ticket waited for has happened.
  virtual void wake(TicketPtr ticket) = 0;
  /// The ticket is finished.
  virtual void on_finished(Ticket& ticket) = 0;
  [[nodiscard]] virtual const std::string& label() const = 0;

 protected:
  ~Scheduler() = default;
};

struct Ticket : Waiter {
  enum class Kind : std::uint8_t {
    job,
    /// Tries `launch`, a merged one, on generated values.
    rehearsal,
    /// These copy `inputs[0]` from and to `files[0]`.
    upload,
    download,
    /// Done once `inputs[0]` is ready and has its backing.
    fetch,
  };

  /// Has its device look at it again, unless it is finished.
  void wake() final;
  /// Settles the outputs and calls `conclude`, unless it is finished already. The caller must hold a reference.
  void finish(State outcome, std::optional<Failure> why = {});
  /// Of a job's tensors, or of the value that it moves.
  [[nodiscard]] std::int64_t bytes() const { return recipe ? recipe->total_bytes : inputs[0]->bytes; }

  Kind kind = Kind::job;
  /// A job's id.
  std::int64_t id = 0;
  /// Orders tickets by age.
  Id serial = fresh_id();
  std::uint32_t uid = 0;
  std::int64_t priority = 0;
  RecipePtr recipe;
  Files files;
  std::array<ValuePtr, kRoleCount> inputs;
  /// One for each of the recipe's, null unless it is resident.
  boost::container::small_vector<ValuePtr, 1> outputs;
  std::unique_ptr<Launch> launch;
  /// Null unless it is an unfinished job with tensors in its client's memory.
  LocalPtr<Footprint> footprint;

  Scheduler* device = nullptr;
  ProgramPtr program;
  /// The longest chain of jobs in its express batch that leads to it.
  int depth = 0;
  bool awaits_plan = false;
  bool is_queued = false;
  bool is_running = false;
  bool is_finished = false;
  /// Nobody waits on a socket for it, so it outlasts a failing device.
  bool is_detached = false;
  /// Its batch failed, so it runs in one of its own.
  bool runs_apart = false;
  /// It ran out of memory or its worker was lost, so it runs with the device to itself.
  bool runs_alone = false;
  bool was_replanned = false;
  /// Its problem's plan did not fit in memory even then, so it gets one of its own.
  bool needs_lean_plan = false;
  /// Grows with each worker that is lost under it.
  int suspicion = 0;
  /// The sum of its pauses between attempts, so that time in which the daemon was stopped does not count.
  std::chrono::steady_clock::duration waited_for_memory{};

  State state = State::queued;
  Origin source = Origin::heuristic;
  double device_us = 0;
  int batch_size = 0;
  /// The merged program that ran it, if one did.
  ProgramPtr merged;
  std::optional<Failure> failure;

 private:
  virtual void conclude() {}
};

/// Any ticket but a job's.
struct InternalTicket final : Ticket {
  InternalTicket(Kind which, std::uint32_t user, std::function<void(Ticket&)> then) : on_finished(std::move(then)) {
    kind = which;
    uid = user;
  }

  std::function<void(Ticket&)> on_finished;

 private:
  void conclude() override { std::exchange(on_finished, {})(*this); }
};

}  // namespace fkq
