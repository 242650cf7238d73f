#include "daemon/io/event_loop.h"

#include <poll.h>

#include <csignal>
#include <utility>

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>

#include "daemon/system/socket.h"

namespace fkq {

namespace asio = boost::asio;
using Status = boost::system::error_code;

struct EventLoop::Parts {
  asio::io_context context{1};
  asio::signal_set signals{context, SIGTERM, SIGINT, SIGHUP};
  std::vector<std::weak_ptr<Poll::Hooks>> polls;

  /// Whether `action` holds for any. It is called for all, and may add more.
  template <class Action>
  bool for_polls(const Action& action) {
    bool any = false;
    for (std::size_t next = 0; next < polls.size();) {
      if (const auto hooks = polls[next++].lock()) any = action(*hooks) || any;
    }
    return any;
  }
};

EventLoop::EventLoop() : parts_(std::make_unique<Parts>()) {}
EventLoop::~EventLoop() = default;

void EventLoop::run() {
  asio::io_context& context = parts_->context;
  const std::function<bool()> ran_one = [&] {
    const bool has_checked = parts_->for_polls([](const Poll::Hooks& hooks) { return hooks.check(); });
    return context.poll_one() > 0 || has_checked || context.stopped();
  };
  while (!context.stopped()) {
    if (spin_until(ran_one)) continue;
    if (!parts_->for_polls([](const Poll::Hooks& hooks) { return !hooks.fall_asleep(); })) context.run_one();
    parts_->for_polls([](const Poll::Hooks& hooks) {
      hooks.wake_up();
      return false;
    });
  }
}

void EventLoop::stop() { parts_->context.stop(); }

void EventLoop::on_signal(const std::function<void(int)>& callback) {
  parts_->signals.async_wait([this, callback](const Status& status, int signal) {
    if (status) return;
    on_signal(callback);
    callback(signal);
  });
}

void EventLoop::post(Callback callback) { asio::post(parts_->context, std::move(callback)); }

Poll::Poll(EventLoop& loop, Hooks hooks) : hooks_(std::make_shared<Hooks>(std::move(hooks))) {
  std::erase_if(loop.parts_->polls, [](const auto& poll) { return poll.expired(); });
  loop.parts_->polls.push_back(hooks_);
}

struct Timer::Parts {
  asio::io_context& context;
  asio::steady_timer timer;
  Callback callback;
  /// Asio may already have queued a wait that has since been replaced.
  std::uint64_t generation = 0;
};

Timer::Timer(EventLoop& loop)
    : parts_(std::make_shared<Parts>(Parts{loop.parts_->context, asio::steady_timer(loop.parts_->context)})) {}
Timer::~Timer() = default;

void Timer::set(Clock::duration delay, Callback callback) {
  parts_->callback = std::move(callback);
  const auto fire = [weak = std::weak_ptr(parts_), generation = ++parts_->generation] {
    const auto parts = weak.lock();
    if (parts && parts->generation == generation) std::exchange(parts->callback, {})();
  };
  if (delay <= Clock::duration::zero()) {
    asio::post(parts_->context, fire);
    return;
  }
  parts_->timer.expires_after(delay);
  parts_->timer.async_wait([fire](const Status& /*status*/) { fire(); });
}

void Timer::cancel() {
  ++parts_->generation;
  parts_->callback = {};
  parts_->timer.cancel();
}

bool Timer::is_set() const { return static_cast<bool>(parts_->callback); }

struct Watch::Parts : std::enable_shared_from_this<Parts> {
  Parts(asio::io_context& context, File watched) : file(std::move(watched)), descriptor(context, file.get()) {}
  ~Parts() { descriptor.release(); }

  void wait(asio::posix::descriptor_base::wait_type type, Callback callback) {
    descriptor.async_wait(type, [weak = weak_from_this(), callback = std::move(callback)](const Status& /*status*/) {
      if (!weak.expired()) callback();
    });
  }

  File file;
  asio::posix::stream_descriptor descriptor;
};

Watch::Watch(EventLoop& loop, const File& file) : parts_(std::make_shared<Parts>(loop.parts_->context, file)) {}
Watch::~Watch() = default;

void Watch::when_readable(Callback callback) {
  parts_->wait(asio::posix::descriptor_base::wait_read, std::move(callback));
}
void Watch::when_writable(Callback callback) {
  parts_->wait(asio::posix::descriptor_base::wait_write, std::move(callback));
}

void Watch::when_hung_up(Callback callback) {
  // Asio may hand a new descriptor an event that was meant for one that has just been closed.
  parts_->wait(asio::posix::descriptor_base::wait_error, [this, callback = std::move(callback)] {
    pollfd state{.fd = parts_->file.get()};
    if (poll(&state, 1, 0) > 0) return callback();
    when_hung_up(callback);
  });
}

}  // namespace fkq
