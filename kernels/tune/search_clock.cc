#include "kernels/tune/search_clock.h"

#include <utility>

namespace fkq {
namespace {

constexpr std::chrono::milliseconds kReadingInterval{5};
constexpr std::chrono::milliseconds kShortestPause{50};

}  // namespace

SearchClock::SearchClock(const Announce& announce, bool watches_pauses)
    : announce_(announce), watches_pauses_(watches_pauses) {
  if (!watches_pauses) return;
  watcher_ = std::jthread([this](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      std::this_thread::sleep_for(kReadingInterval);
      paused();
    }
  });
}

void SearchClock::take_turn(const std::string& candidate, bool is_timed) {
  const auto asked = now();
  if (announce_) announce_(candidate, is_timed);
  start_ += now() - asked;
}

SearchClock::Clock::duration SearchClock::paused() {
  const std::scoped_lock lock(mutex_);
  const Clock::time_point reading = Clock::now();
  const Clock::duration gap = reading - std::exchange(last_reading_, reading);
  if (watches_pauses_ && gap >= kShortestPause) paused_ += gap;
  return paused_;
}

}  // namespace fkq
