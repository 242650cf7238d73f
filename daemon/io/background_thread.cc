#include "daemon/io/background_thread.h"

namespace fkq {

BackgroundThread::BackgroundThread(EventLoop& loop)
    : loop_(loop), thread_([this](const std::stop_token& stop) { serve(stop); }) {}

void BackgroundThread::add(Callback work, Done then) {
  ++unfinished_;
  const std::scoped_lock lock(mutex_);
  waiting_.emplace_back(std::move(work), std::move(then));
  arrived_.notify_one();
}

void BackgroundThread::serve(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (arrived_.wait(lock, stop, [&] { return !waiting_.empty(); })) {
    auto task = std::move(waiting_.front());
    waiting_.pop_front();
    lock.unlock();
    std::optional<Failure> failure;
    try {
      task.first();
    } catch (const std::exception& error) {
      failure = Failure::of(error);
    }
    // What the task holds is let go on the loop, where it was made.
    loop_.post([this, task = std::move(task), failure] {
      --unfinished_;
      task.second(failure);
    });
    lock.lock();
  }
}

}  // namespace fkq
