// The daemon's life: starting, serving, reloading and stopping.
#pragma once

#include "daemon/housekeeping.h"
#include "daemon/listener.h"
#include "daemon/system/places.h"
#include "daemon/systemd.h"

namespace fkq {

struct ServerOptions {
  Places places;
  /// Empty for every GPU, or the CPU where there is none.
  std::vector<DeviceName> devices;
  /// If set, the daemon stops after this long with nothing to do and nothing to keep.
  std::optional<std::chrono::seconds> idle_exit;
  /// If set, it goes before the configuration's.
  std::filesystem::path plugin_folder;
  /// At the start, and again for each reload.
  std::function<Config()> read_config;
};

class Server {
 public:
  /// Clients can connect once this returns, and are served once the devices have answered.
  explicit Server(ServerOptions options);
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server();

  /// Until a signal, a `stop` command or idleness. Jobs that are under way then get some time to finish.
  void run() { loop_.run(); }

 private:
  void on_ready();
  void announce_readiness();
  void add_client(const File& socket);
  void reload();
  /// Any thread may call the result.
  [[nodiscard]] std::function<std::vector<Plugin>()> plugin_survey() const;
  [[nodiscard]] bool makes_progress();
  [[nodiscard]] bool keeps_anything();
  void watch_for_idleness();
  bool stop_if_idle();
  void begin_stopping();
  void stop_when_settled(Clock::time_point deadline);

  ServerOptions options_;
  Config config_;
  /// It outlives the stores, so a client that sees its connection close knows that they are closed.
  EventLoop loop_;
  std::list<LocalPtr<Connection>> connections_;
  StateFolder state_;
  Listener listener_;
  DevicePool pool_;
  Service service_;
  Housekeeping housekeeping_{service_};
  Watchdog watchdog_;
  /// As the watchdog last saw it.
  std::uint64_t history_progress_ = 0;
  bool is_ready_ = false;
  Timer idle_timer_{loop_};
  Timer stop_timer_{loop_};
  BackgroundThread surveys_{loop_};
};

}  // namespace fkq
