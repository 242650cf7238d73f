// Recurring sequences of launches, replayed as one where that measures faster.
#pragma once

#include <cmath>

#include "daemon/worker/binding.h"
#include "kernels/base/lru_cache.h"

namespace fkq {

/// A sequence recurs when the same programs meet the same addresses and scalars again. It is timed a few times launch
/// by launch, then recorded and timed a few times more, and from then on takes the faster way.
class Replays {
 public:
  struct Sequence {
    Recording recording;
    /// The best times so far.
    double direct_us = INFINITY;
    double replayed_us = INFINITY;
    int runs = 0;
    bool is_recordable = true;
  };

  /// How a batch was enqueued.
  struct Run {
    std::shared_ptr<Sequence> sequence;
    bool was_replayed = false;

    void note_time(double microseconds) const;
  };

  explicit Replays(Stream& stream);

  Run enqueue(const std::vector<BoundLaunch>& launches, Interval& interval);

 private:
  [[nodiscard]] bool should_replay(Sequence& sequence, const std::vector<BoundLaunch>& launches) const;

  Stream& stream_;
  LruCache<std::shared_ptr<Sequence>> sequences_;
};

}  // namespace fkq
