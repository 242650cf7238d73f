// Takes each call that a shim offers, or leaves it to PyTorch.
#pragma once

#include "cli/sdk/torch/decider.h"
#include "cli/sdk/torch/signatures.h"

namespace fkq::torch {

/// Those of `fkq run`.
struct RunOptions {
  std::atomic<bool> takes_all = false;
  std::atomic<bool> verifies = false;
  /// Fixed before the first call.
  std::filesystem::path only_choices;
};

/// What a thread wants of the fused operators, and what its last call of one has met.
struct FusedRequest {
  Tune effort = Tune::off;
  bool races = true;
  /// The calls are only stated, and PyTorch runs them.
  bool only_states = false;

  std::shared_ptr<const Decision> last_decision;
  bool was_last_taken = false;
};

/// Thread-safe.
class Dispatcher {
 public:
  Dispatcher(Tally& tally, const RunOptions& options);

  Answer offer(Caller& caller, FusedRequest& request);
  void count_capture(int change) { decider_.count_capture(change); }

 private:
  [[nodiscard]] Demand demand_of(const Statement& statement, const Call& call, const FusedRequest* request) const;
  std::optional<Answer> take(const Signature& signature, Caller& caller, const FusedRequest* request);
  std::optional<Answer> run_plan(const Signature& signature, Caller& caller, const Demand& demand);

  const RunOptions& options_;
  /// For tests: the CPU's calls are treated as a GPU's are.
  bool races_on_cpu_ = std::getenv("FKQ_RACE_ON_CPU") != nullptr;
  Signatures signatures_;
  Decider decider_;
  std::atomic<std::int64_t> calls_ = 0;
  std::atomic<bool> is_training_ = false;
};

}  // namespace fkq::torch
