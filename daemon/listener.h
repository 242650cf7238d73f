// The socket on which clients arrive.
#pragma once

#include <optional>

#include "daemon/io/event_loop.h"

namespace fkq {

class Listener {
 public:
  /// Takes the socket that systemd has passed, if there is one. Otherwise it listens on `path`, replacing a socket that
  /// a crash left there. Only its owner may use that one. Clients can connect from now on, and wait until `accept_all`.
  Listener(EventLoop& loop, std::filesystem::path path);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener() { close(); }

  void accept_all(std::function<void(const File&)> on_client);
  void close();
  [[nodiscard]] bool is_open() const { return static_cast<bool>(socket_); }
  [[nodiscard]] bool is_from_systemd() const { return !is_ours_; }
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  void accept_waiting();

  std::filesystem::path path_;
  /// systemd's socket stays, and holds the next clients for the next daemon.
  bool is_ours_ = true;
  File socket_;
  std::optional<Watch> watch_;
  Timer retry_timer_;
  std::function<void(const File&)> on_client_;
};

}  // namespace fkq
