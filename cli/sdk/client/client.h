// Talking to a daemon.
#pragma once

#include <optional>
#include <variant>

#include "daemon/protocol/frames.h"
#include "daemon/protocol/records.h"
#include "kernels/job/job.h"
#include "store/file/file.h"

namespace fkq {

/// Work waits through any pause of the daemon. A question about the daemon's health does not.
enum class Timeout : std::uint8_t { off, on };

/// The socket that the user named, or else the system service's. Empty if there is neither.
std::string chosen_socket(const std::string& given);

/// Replies come in the order of the requests. Every call fails with `Code::no_daemon` once the daemon is gone.
class Client {
 public:
  struct Answer {
    json::object line;
    /// It comes with a line that has the key `fd`.
    File file;
  };

  /// Connects to `socket`; if that is empty, to $FKQ_SOCKET, the system service, or the user's private daemon, which
  /// is started if need be.
  static Client connect(const std::string& socket, Timeout timeout = Timeout::off);
  /// Likewise, but starts no daemon: nothing if the private one is not running.
  static std::optional<Client> connect_if_running(const std::string& socket, Timeout timeout = Timeout::off);
  /// Nothing unless a daemon answers there. Fails if one does, and turns this user away.
  static std::optional<Client> try_socket(const std::filesystem::path& path, Timeout timeout = Timeout::off);

  /// Moves the conversation into shared memory, if the daemon offers that. Nothing may be unanswered.
  void take_shortcut();

  /// A request without `files` may wait for company until a reply is awaited, so that it leaves in a batch.
  void send(const json::object& request, const Files& files = {});
  void send(const JobRecord& record);
  /// It reads replies while the daemon takes no more, so any number of requests may be sent before the first `receive`.
  void flush();

  std::variant<ResultRecord, Answer> receive_any();
  Answer receive() { return std::get<Answer>(receive_any()); }
  /// Sends a command, and returns its answer or fails with its error. Nothing else may be unanswered.
  Answer ask_for_file(const json::object& command, const Files& files = {});
  json::object ask(const json::object& command, const Files& files = {}) { return ask_for_file(command, files).line; }
  /// What the daemon wants its users to know, such as that it does not use the host's GPU. Mostly empty.
  [[nodiscard]] const std::string& warning() const { return warning_; }
  /// Returns when the daemon has closed the connection.
  void await_close();

 private:
  Client(File socket, Timeout timeout) : socket_(std::move(socket)), timeout_(timeout) {}
  void write(std::string_view bytes, std::span<const File> files);

  void read();

  File socket_;
  Timeout timeout_;
  std::optional<Frames> frames_;
  /// What the socket has brought, if there are frames.
  std::string framed_;
  std::string warning_;
  std::string unsent_;
  std::string received_;
  /// How much of `received_` has been handed out.
  std::size_t taken_ = 0;
  Files files_;
};

/// Fails with the error in `answer`, if it has one.
void require_success(const json::object& answer);
/// From an answer about a resident tensor.
TensorForm form_in(const json::value& answer);
/// The command that uploads a file in memory, whose contents must be sealed.
json::object put_command(const std::string& name, DType dtype, const Dims& shape, const std::string& device);

}  // namespace fkq
