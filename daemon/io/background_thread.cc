#include "daemon/io/background_thread.h"

#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>

namespace fkq {

struct BackgroundThread::Thread {
  boost::asio::thread_pool pool{1};
};

BackgroundThread::BackgroundThread(EventLoop& loop) : loop_(loop), thread_(std::make_unique<Thread>()) {}
BackgroundThread::~BackgroundThread() { thread_->pool.join(); }

void BackgroundThread::add(Callback work, Done then) {
  ++unfinished_;
  boost::asio::post(thread_->pool, [this, work = std::move(work), then = std::move(then)]() mutable {
    std::optional<Failure> failure;
    try {
      work();
    } catch (const std::exception& error) {
      failure = Failure::of(error);
    }
    // What the task holds is let go on the loop, where it was made.
    loop_.post([this, work = std::move(work), then = std::move(then), failure] {
      --unfinished_;
      then(failure);
    });
  });
}

}  // namespace fkq
