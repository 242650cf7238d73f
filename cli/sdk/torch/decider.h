// Finds, checks and times the plans for a program's problems, when that does no harm. docs/run.md has the rules.
#pragma once

#include <map>

#include "cli/sdk/torch/caller.h"
#include "cli/sdk/torch/check_budget.h"
#include "cli/sdk/torch/decision.h"
#include "cli/sdk/torch/statement.h"

namespace fkq::torch {

/// What one call wants of its problem.
struct Demand {
  [[nodiscard]] bool is_met_by(const Decision& decision) const {
    if (decision.plan == nullptr || decision.effort < effort) return false;
    return !races || decision.is_raced || (may_defer_race && decision.calls() < decision.race_at);
  }

  Tune effort = Tune::off;
  /// If not, any plan that passes the check is taken.
  bool races = true;
  /// Wins at other sizes will do for a while.
  bool may_defer_race = false;
  /// The program has asked for fkq, so no budget holds it back.
  bool is_explicit = false;
  /// Autograd may run the call again, and must then get the same kernel.
  bool is_repeatable = false;
};

/// Thread-safe. One thread at a time decides, and the others go on with PyTorch unless they must wait.
class Decider {
 public:
  /// Unless `only_choices` is empty, that export alone gives plans.
  Decider(Tally& tally, std::filesystem::path only_choices);

  /// Does as much as is due now. Fails with `Code::out_of_memory` only for a deterministic problem.
  void advance(Decision& decision, const Statement& statement, Caller& caller, const Demand& demand,
               std::int64_t calls_in_all);
  /// Compares a call's result, which lies at `output`, with PyTorch's.
  void verify(Decision& decision, const Statement& statement, Caller& caller, const void* output);

  /// It waits for the work that is under way, which would spoil a capture.
  void count_capture(int change);
  void add_savings(std::int64_t nanoseconds) { saved_ns_.fetch_add(nanoseconds, std::memory_order_relaxed); }

 private:
  struct OpenDevice {
    std::unique_ptr<Context> context;
    /// It stands for each caller's in turn.
    std::unique_ptr<Stream> stream;
    /// Why it cannot be used.
    std::string trouble;
  };

  OpenDevice& open(int index);
  [[nodiscard]] bool is_due(const Decision& decision, const Caller& caller);
  void look_up(Decision& decision, const Statement& statement, bool is_reported);
  void check_and_race(Decision& decision, const Statement& statement, Caller& caller, const Demand& demand);
  void run_race(Decision& decision, const Statement& statement, Caller& caller, Stream& stream, const Demand& demand);
  /// Lends the device's stream to `work`, and charges the time that this takes.
  void on_callers_stream(int index, Caller& caller, const std::function<void(Stream&)>& work);
  void charge(CheckBudget::Time since);

  Tally& tally_;
  std::filesystem::path only_choices_;
  std::atomic<std::int64_t> saved_ns_ = 0;
  std::mutex mutex_;
  int captures_ = 0;
  CheckBudget budget_{std::chrono::steady_clock::now()};
  std::map<int, OpenDevice> devices_;
};

/// Enqueues the problem's plan on the call's stream and tensors. Fails with `Code::out_of_memory`.
void launch(const Decision& decision, const Kernel& plan, const Statement& statement, Caller& caller, void* output);

}  // namespace fkq::torch
