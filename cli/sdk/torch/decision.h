// Where one problem of a program stands: with PyTorch so far, with fkq, or with PyTorch for good.
#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "cli/sdk/c/context.h"
#include "cli/sdk/client/tally.h"
#include "cli/sdk/torch/race_result.h"

namespace fkq::torch {

/// What the problems of one range have in common.
struct RangeState {
  std::atomic<int> sizes = 0;
  bool is_original_checked = false;
  /// By `Decision::route` and `Decision::alignment`.
  std::map<std::pair<std::string, unsigned>, RaceRecord> races;
};

/// Each call reads the atomic members. Only the `Decider` changes the others, under its lock.
class Decision {
 public:
  /// `description` has a `job` and a `key`, or else an `op`.
  Decision(Tally& tally, json::object description);

  void count_call();
  /// Returns how many there have been.
  std::int64_t count_taken();
  [[nodiscard]] std::int64_t calls() const { return calls_; }

  /// Adds to the description that the summary shows. A null takes its key out.
  void note(const json::object& facts);
  /// `timed_as` is the key of the problem that was raced, or null for this one.
  void note_race(const RaceResult& result, const json::value& timed_as);
  /// Why the last call that was left stayed with PyTorch.
  void note_reason(std::string_view reason);
  [[nodiscard]] json::object description() const;

  /// Those of its route, at the sizes of its range that are aligned as it is.
  [[nodiscard]] RaceRecord& similar_races() const { return range->races[{route, alignment}]; }

  /// Makes it the plan. Earlier ones are kept, since a graph may have captured them.
  void adopt(Context& its_context, Context::Built built);

  /// Null until one has passed the check.
  std::atomic<const Kernel*> plan = nullptr;
  Context* context = nullptr;
  /// What the plan was looked for with.
  std::atomic<Tune> effort = Tune::off;
  std::atomic<bool> is_raced = false;
  /// Its route wins at other sizes, so its own race may wait until it has had this many calls.
  std::atomic<std::int64_t> race_at = 0;
  std::atomic<bool> has_lost = false;
  /// Likewise, where its output must then be copied.
  std::atomic<bool> has_lost_with_copy = false;
  std::atomic<std::int64_t> gain_ns = 0;
  /// Nothing more is tried.
  std::atomic<bool> is_final = false;
  /// A graph has captured its plan, or later calls must get the same kernel. So it is never forgotten.
  std::atomic<bool> is_kept = false;
  /// The number of its last call among all of the process.
  std::atomic<std::int64_t> last_call = 0;

  std::shared_ptr<RangeState> range;
  /// See `RangePosition::aligned`.
  unsigned alignment = 0;
  /// The plan without its kernel's settings.
  std::string route;
  bool is_looked_up = false;
  /// An earlier run has had it too.
  bool is_stored = false;
  bool was_called_with_gradients = false;
  /// After a lack of memory, nothing is tried before this many calls.
  std::int64_t retry_at = 0;

 private:
  Tally& tally_;
  Tally::Row& row_;
  std::atomic<std::int64_t> calls_ = 0;
  std::atomic<std::int64_t> taken_ = 0;
  /// Most calls repeat the last reason, and this tells so without a look at the description.
  std::atomic<std::size_t> reason_hash_ = 0;
  mutable std::mutex mutex_;
  json::object description_;
  std::vector<std::unique_ptr<BuiltPlan>> plans_;
};

}  // namespace fkq::torch
