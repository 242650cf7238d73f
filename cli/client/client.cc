#include "cli/client/client.h"

#include <cstdlib>
#include <utility>

#include "cli/client/private_daemon.h"
#include "daemon/protocol/places.h"
#include "daemon/protocol/socket.h"
#include "kernels/problem/names.h"

namespace fkq {
namespace {

/// The socket that the user named, or else the system service's. Empty if there is neither.
std::string chosen_socket(const std::string& given) {
  if (!given.empty()) return given;
  if (const char* variable = std::getenv("FKQ_SOCKET"); variable != nullptr && *variable != '\0') return variable;
  std::error_code unreadable;
  return std::filesystem::exists(system_places().socket, unreadable) ? system_places().socket : "";
}

[[noreturn]] void fail_as_gone() { fail(Code::no_daemon, "the daemon closed the connection"); }

}  // namespace

std::optional<Client> Client::try_socket(const std::filesystem::path& path) {
  File socket = try_connect(path);
  if (!socket) return std::nullopt;
  // The greeting tells a daemon that serves from one that is just leaving, or failing to start.
  Client client(std::move(socket));
  try {
    client.ask({{"command", "hello"}});
  } catch (const Error&) {
    errno = ECONNRESET;
    return std::nullopt;
  }
  return client;
}

std::optional<Client> Client::connect_if_running(const std::string& socket) {
  const std::string path = chosen_socket(socket);
  if (path.empty()) return find_private_daemon();
  auto client = try_socket(path);
  if (!client) fail_with_errno(Code::no_daemon, "no daemon answers on " + path);
  return client;
}

Client Client::connect(const std::string& socket) {
  auto client = connect_if_running(socket);
  return client ? *std::move(client) : start_private_daemon();
}

void Client::flush() {
  if (!send_all(socket_, std::exchange(unsent_, {}))) fail_as_gone();
}

void Client::send(const json::object& request, const Files& files) {
  const std::string line = to_text(request) + '\n';
  if (files.empty()) {
    unsent_ += line;
    return;
  }
  flush();
  if (!send_all(socket_, line, files)) fail_as_gone();
}

json::object Client::receive() {
  flush();
  std::size_t end = received_.find('\n');
  while (end == std::string::npos) {
    const std::size_t scanned = received_.size();
    if (Files unwanted; !receive_some(socket_, received_, unwanted)) fail_as_gone();
    end = received_.find('\n', scanned);
  }
  json::value reply = parse_json(std::string_view(received_).substr(0, end));
  received_.erase(0, end + 1);
  if (!reply.is_object()) fail(Code::no_daemon, "what answers on the socket is not fkqd");
  return std::move(reply.get_object());
}

json::object Client::ask(const json::object& command) {
  send(command);
  json::object reply = receive();
  if (const auto* error = reply.if_contains("error")) {
    throw Error(parse_name<Code>("code", string_at(*error, "code")), string_at(*error, "message"));
  }
  return reply;
}

void Client::await_close() {
  for (Files unwanted; receive_some(socket_, received_, unwanted);) received_.clear();
}

}  // namespace fkq
