// Work that waits for a disk, kept off the event loop.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <thread>

#include "daemon/io/event_loop.h"
#include "kernels/plan/result.h"

namespace fkq {

/// One thread, which takes tasks in order.
class BackgroundThread {
 public:
  using Done = std::function<void(const std::optional<Failure>&)>;

  explicit BackgroundThread(EventLoop& loop);
  /// Finishes the tasks that were added. If the loop has stopped, nobody hears of them.
  ~BackgroundThread() = default;

  /// `work` runs on the thread, and `then` on the loop, with what `work` threw.
  void add(Callback work, Done then);
  [[nodiscard]] bool is_idle() const { return unfinished_ == 0; }

 private:
  void serve(const std::stop_token& stop);

  EventLoop& loop_;
  std::size_t unfinished_ = 0;
  std::mutex mutex_;
  std::condition_variable_any arrived_;
  std::deque<std::pair<Callback, Done>> waiting_;
  std::jthread thread_;
};

}  // namespace fkq
