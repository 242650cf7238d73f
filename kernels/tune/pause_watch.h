// Noticing that this process has been stopped or frozen for a while.
#pragma once

#include <chrono>
#include <mutex>
#include <thread>

namespace fkq {

/// A thread of its own reads the clock every few milliseconds. A long gap between two readings is a pause. Thread-safe.
class PauseWatch {
 public:
  using Clock = std::chrono::steady_clock;

  PauseWatch();

  /// The length of all pauses so far, including one that has only just ended.
  Clock::duration paused();

 private:
  std::mutex mutex_;
  Clock::time_point last_reading_ = Clock::now();
  Clock::duration paused_{};
  std::jthread thread_;
};

}  // namespace fkq
