// What each line or record from a client means: a job, or a command.
#pragma once

#include "daemon/service/detached.h"
#include "kernels/base/fields.h"

namespace fkq {

struct Service {
  /// `on_stop` is called when a client who may has asked the daemon to stop.
  Service(EventLoop& loop, const Config& config, StateFolder& state, DevicePool& pool, std::filesystem::path its_socket,
          Callback stop);

  /// Never fails: whatever goes wrong is the reply.
  void handle(Request& request);
  /// Cancels the jobs that nobody is left to hear of.
  void on_closed(const Connection* connection);
  /// Finishes every job that is still under way as cancelled, so that its client and the history hear of it.
  void cancel_all();

  Host host;
  Jobs jobs{host};
  Detached detached{host, jobs};
  std::filesystem::path socket;
  Callback on_stop;
  /// Stops a daemon that would stop by itself once its only client had left. Returns whether it does.
  std::function<bool()> stop_if_idle = [] { return false; };
  Clock::time_point started = Clock::now();
};

/// Drains the devices that an earlier daemon left drained.
void restore_drains(Service& service);

}  // namespace fkq
