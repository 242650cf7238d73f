// Work that waits for a disk, kept off the event loop.
#pragma once

#include <optional>

#include "daemon/io/event_loop.h"
#include "kernels/plan/result.h"

namespace fkq {

/// One thread, which takes tasks in order.
class BackgroundThread {
 public:
  using Done = std::function<void(const std::optional<Failure>&)>;

  explicit BackgroundThread(EventLoop& loop);
  /// Finishes the tasks that were added. If the loop has stopped, nobody hears of them.
  ~BackgroundThread();

  /// `work` runs on the thread, and `then` on the loop, with what `work` threw.
  void add(Callback work, Done then);
  [[nodiscard]] bool is_idle() const { return unfinished_ == 0; }

 private:
  struct Thread;

  EventLoop& loop_;
  std::size_t unfinished_ = 0;
  std::unique_ptr<Thread> thread_;
};

}  // namespace fkq
