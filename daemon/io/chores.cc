#include "daemon/io/chores.h"

namespace fkq {

Chores::Chores(EventLoop& loop) : loop_(loop), thread_([this](const std::stop_token& stop) { serve(stop); }) {}

void Chores::add(Callback work, Done then) {
  ++unfinished_;
  const std::scoped_lock lock(mutex_);
  waiting_.emplace_back(std::move(work), std::move(then));
  arrived_.notify_one();
}

void Chores::serve(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (arrived_.wait(lock, stop, [&] { return !waiting_.empty(); })) {
    auto chore = std::move(waiting_.front());
    waiting_.pop_front();
    lock.unlock();
    std::optional<Failure> failure;
    try {
      chore.first();
    } catch (const std::exception& error) {
      failure = Failure::of(error);
    }
    // What the chore holds is let go on the loop, where it was made.
    loop_.post([this, chore = std::move(chore), failure] {
      --unfinished_;
      chore.second(failure);
    });
    lock.lock();
  }
}

}  // namespace fkq
