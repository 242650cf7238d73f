// Talking to a daemon.
#pragma once

#include <optional>

#include "daemon/protocol/file.h"
#include "kernels/problem/json.h"

namespace fkq {

/// Replies come in the order of the requests. Every call fails with `Code::no_daemon` once the daemon is gone.
class Client {
 public:
  /// Connects to `socket`; if that is empty, to $FKQ_SOCKET, the system service, or the user's private daemon, which
  /// is started if need be.
  static Client connect(const std::string& socket);
  /// Likewise, but starts no daemon: nothing if the private one is not running.
  static std::optional<Client> connect_if_running(const std::string& socket);
  /// Nothing unless a daemon answers there.
  static std::optional<Client> try_socket(const std::filesystem::path& path);

  /// A request without `files` may wait for company until the next `receive`, so that it leaves in a batch.
  void send(const json::object& request, const Files& files = {});
  json::object receive();
  /// Sends a command, and returns its answer or fails with its error. Nothing else may be unanswered.
  json::object ask(const json::object& command);
  /// Returns when the daemon has closed the connection.
  void await_close();

 private:
  explicit Client(File socket) : socket_(std::move(socket)) {}
  void flush();

  File socket_;
  std::string unsent_;
  std::string received_;
};

}  // namespace fkq
