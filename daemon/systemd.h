// What fkqd tells systemd, and how its log suits the journal. Without systemd, none of this does anything.
#pragma once

#include "daemon/io/event_loop.h"

namespace fkq {

/// To standard error: with times, or with priorities if that is the journal. A message is always one line of text.
void start_logging();
/// Why the daemon ends. It needs no `start_logging`.
void log_fatal(const char* message) noexcept;

void notify_ready(const std::string& status);
void notify_reloading();
void notify_stopping();

/// Feeds systemd's watchdog from the event loop, for as long as `makes_progress` holds.
class Watchdog {
 public:
  Watchdog(EventLoop& loop, std::function<bool()> makes_progress);

 private:
  void feed();

  std::function<bool()> makes_progress_;
  std::chrono::microseconds period_{};
  Timer timer_;
};

}  // namespace fkq
