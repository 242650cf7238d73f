// The time that a search has spent.
#pragma once

#include <chrono>
#include <mutex>
#include <thread>

#include "kernels/tune/search.h"

namespace fkq {

/// It stands still while the search waits for its turn, and, if it `watches_pauses`, while the process is stopped or
/// frozen. For that a thread reads the clock every few milliseconds, and a long gap between two readings is a pause.
class SearchClock {
 public:
  using Clock = std::chrono::steady_clock;

  SearchClock(const Announce& announce, bool watches_pauses);

  /// The length of all pauses so far, including one that has only just ended.
  Clock::duration paused();
  double seconds() { return std::chrono::duration<double>(now() - start_).count(); }
  /// See `Announce`.
  void take_turn(const std::string& candidate, bool is_timed);
  /// Before work that takes the host's time and not the device's, such as asking a library for candidates.
  void give_device_back() { take_turn({}, false); }

 private:
  Clock::time_point now() { return Clock::now() - paused(); }

  const Announce& announce_;
  const bool watches_pauses_;
  Clock::time_point start_ = Clock::now();
  std::mutex mutex_;
  Clock::time_point last_reading_ = start_;
  Clock::duration paused_{};
  std::jthread watcher_;
};

}  // namespace fkq
