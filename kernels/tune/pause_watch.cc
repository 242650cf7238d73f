#include "kernels/tune/pause_watch.h"

#include <utility>

namespace fkq {
namespace {

constexpr std::chrono::milliseconds kReadingInterval{5};
constexpr std::chrono::milliseconds kShortestPause{50};

}  // namespace

PauseWatch::PauseWatch()
    : thread_([this](const std::stop_token& stop) {
        while (!stop.stop_requested()) {
          std::this_thread::sleep_for(kReadingInterval);
          paused();
        }
      }) {}

PauseWatch::Clock::duration PauseWatch::paused() {
  const std::scoped_lock lock(mutex_);
  const Clock::time_point now = Clock::now();
  const Clock::duration gap = now - std::exchange(last_reading_, now);
  if (gap >= kShortestPause) paused_ += gap;
  return paused_;
}

}  // namespace fkq
