// The daemon's life: listening, serving, and stopping.
#pragma once

#include "daemon/protocol/places.h"
#include "daemon/service.h"

namespace fkq {

struct ServerOptions {
  Places places;
  /// Empty for every GPU, or the CPU where there is none.
  std::vector<DeviceName> devices;
  /// If set, the daemon stops after this long without a client or a search.
  std::optional<std::chrono::seconds> idle_exit;
};

class Server {
 public:
  /// Clients can connect once this returns, and are served once the devices have answered.
  explicit Server(ServerOptions options);
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server();

  /// Until a signal, a `stop` command or idleness. Jobs that are under way then get a few seconds to finish.
  void run() { loop_.run(); }

 private:
  void accept_clients();
  void watch_for_idleness();
  void stop_listening();
  void begin_stopping();
  void stop_when_settled(Clock::time_point deadline);

  ServerOptions options_;
  /// It outlives the stores, so a client that sees its connection close knows that they are closed.
  EventLoop loop_;
  std::list<std::shared_ptr<Connection>> connections_;
  StateFolder state_;
  File listener_;
  std::optional<Watch> listener_watch_;
  DevicePool pool_;
  Service service_;
  Timer retry_timer_;
  Timer idle_timer_;
  Timer stop_timer_;
};

}  // namespace fkq
