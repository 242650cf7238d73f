#include "cli/sdk/client/client.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <utility>

#include "cli/sdk/client/private_daemon.h"
#include "daemon/system/places.h"
#include "daemon/system/process.h"
#include "daemon/system/socket.h"
#include "kernels/base/fields.h"

namespace fkq {
namespace {

/// A full batch of records. More would only keep the device waiting.
constexpr std::size_t kMostUnsentRecordBytes = 256 * sizeof(JobRecord);
constexpr std::size_t kMostUnsentBytes = 64 << 10;
constexpr std::chrono::seconds kLongestSilence{8};

/// The daemon is there, but says nothing.
class Silence : public Error {
 public:
  explicit Silence(const std::string& message) : Error(Code::no_daemon, message) {}
};

/// Returns once `socket` can be read. Fails with `Silence` after `kLongestSilence`, or sooner if its peer is stopped.
void await_answer(const File& socket) {
  constexpr int kSecondInMilliseconds = 1000;
  ucred peer{};
  socklen_t size = sizeof peer;
  getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
  pollfd state{.fd = socket.get(), .events = POLLIN};
  for (std::chrono::seconds waited{0}; waited < kLongestSilence; ++waited) {
    if (TEMP_FAILURE_RETRY(poll(&state, 1, kSecondInMilliseconds)) != 0) return;
    if (process_state(peer.pid) == 'T')
      throw Silence(fmt::format("the daemon does not answer: process {0} is stopped (`kill -CONT {0}`)", peer.pid));
  }
  throw Silence(fmt::format("the daemon does not answer within {} s: it is stopped, hung or still starting",
                            kLongestSilence.count()));
}

[[noreturn]] void fail_as_gone() { fail(Code::no_daemon, "the daemon closed the connection"); }

}  // namespace

std::string chosen_socket(const std::string& given) {
  if (!given.empty()) return given;
  if (const char* variable = std::getenv("FKQ_SOCKET"); variable != nullptr && *variable != '\0') return variable;
  std::error_code unreadable;
  return std::filesystem::exists(system_places().socket, unreadable) || unreadable ? system_places().socket : "";
}

std::optional<Client> Client::try_socket(const std::filesystem::path& path, Timeout timeout) {
  File socket = try_connect(path, timeout == Timeout::on ? kLongestSilence : std::chrono::seconds(0));
  if (!socket && errno == EAGAIN) throw Silence("the daemon does not answer: it takes no more connections");
  if (!socket) return std::nullopt;
  // The greeting tells a daemon that serves from one that is just leaving, or failing to start. One that turns us away
  // has said so and closed, so the answer counts and not the sending.
  Client client(std::move(socket), timeout);
  static_cast<void>(send_all(client.socket_, "{\"command\": \"hello\"}\n"));
  json::object answer;
  try {
    answer = client.receive().line;
  } catch (const Silence&) {
    throw;
  } catch (const std::exception&) {
    errno = ECONNRESET;
    return std::nullopt;
  }
  require_success(answer);
  if (answer.contains("warning")) client.warning_ = string_at(answer, "warning");
  return client;
}

std::optional<Client> Client::connect_if_running(const std::string& socket, Timeout timeout) {
  const std::string path = chosen_socket(socket);
  if (path.empty()) return find_private_daemon(timeout);
  auto client = try_socket(path, timeout);
  if (!client) fail_with_errno(Code::no_daemon, "no daemon answers on " + path + " (try `fkq doctor`)");
  return client;
}

Client Client::connect(const std::string& socket, Timeout timeout) {
  auto client = chosen_socket(socket).empty() ? std::nullopt : connect_if_running(socket, timeout);
  return client ? *std::move(client) : start_private_daemon(timeout);
}

void Client::take_shortcut() {
  send({{"command", "shortcut"}, {"layout", Frames::kLayout}});
  if (const Answer answer = receive(); answer.file) frames_.emplace(answer.file, Frames::End::peer);
}

void Client::read() {
  if (!frames_) {
    if (timeout_ == Timeout::on) await_answer(socket_);
    if (!receive_soon(socket_, received_, files_)) fail_as_gone();
    return;
  }
  for (;; frames_->wake_up()) {
    spin_until([&] { return frames_->expects_more(); });
    if (const auto message = frames_->take(framed_)) {
      received_.append(*message, 1);
      return;
    }
    if (frames_->fall_asleep() && !receive_some(socket_, framed_, files_)) fail_as_gone();
  }
}

void Client::write(std::string_view bytes, std::span<const File> files) {
  std::string frame;
  if (frames_ && !bytes.empty())
    bytes = frame = frames_->send(static_cast<char>(files.size()) + std::string(bytes), !files.empty());
  while (!bytes.empty()) {
    const auto sent = send_some(socket_, bytes, files);
    if (!sent) fail_as_gone();
    bytes.remove_prefix(*sent);
    if (*sent > 0) files = {};
    if (pollfd state{.fd = socket_.get(), .events = POLLIN | POLLOUT}; *sent == 0) {
      // Nothing signals that other sockets have delivered the user's descriptors, so that is tried again soon.
      constexpr int kRetryMilliseconds = 2;
      const bool awaits_others = errno == ETOOMANYREFS;
      if (awaits_others) state.events = POLLIN;
      poll(&state, 1, awaits_others ? kRetryMilliseconds : -1);
      if (!receive_arrived(socket_, frames_ ? framed_ : received_, files_)) fail_as_gone();
    }
  }
}

void Client::flush() {
  write(unsent_, {});
  unsent_.clear();
}

void Client::send(const json::object& request, const Files& files) {
  const std::string line = to_text(request) + '\n';
  if (files.empty()) unsent_ += line;
  if (!files.empty() || unsent_.size() >= kMostUnsentBytes) flush();
  if (!files.empty()) write(line, files);
}

void Client::send(const JobRecord& record) {
  unsent_.append(reinterpret_cast<const char*>(&record), sizeof record);
  if (unsent_.size() >= kMostUnsentRecordBytes) flush();
}

std::variant<ResultRecord, Client::Answer> Client::receive_any() {
  for (std::size_t scanned = 0;;) {
    const std::string_view input = std::string_view(received_).substr(taken_);
    if (input.starts_with(kRecordMark)) {
      if (ResultRecord record; input.copy(reinterpret_cast<char*>(&record), sizeof record) == sizeof record) {
        taken_ += sizeof record;
        return record;
      }
    } else if (const std::size_t end = input.find('\n', scanned); end != std::string::npos) {
      taken_ += end + 1;
      json::value reply = parse_json(input.substr(0, end));
      if (!reply.is_object()) fail(Code::no_daemon, "what answers on the socket is not fkqd");
      Answer answer{std::move(reply.get_object())};
      if (answer.line.contains("fd") && !files_.empty()) {
        answer.file = files_.front();
        files_.erase(files_.begin());
      }
      return answer;
    }
    scanned = input.size();
    received_.erase(0, std::exchange(taken_, 0));
    flush();
    if (received_.size() == scanned) read();
  }
}

Client::Answer Client::ask_for_file(const json::object& command, const Files& files) {
  send(command, files);
  Answer answer = receive();
  require_success(answer.line);
  return answer;
}

void Client::await_close() {
  while (receive_some(socket_, received_, files_)) received_.clear();
}

void require_success(const json::object& answer) {
  if (const auto* error = answer.if_contains("error")) {
    throw Error(parse_name<Code>("code", string_at(*error, "code")), string_at(*error, "message"));
  }
}

TensorForm form_in(const json::value& answer) {
  return {parse_name<DType>("dtype", string_at(answer, "dtype")), to_shape("shape", answer.at("shape")),
          answer.at("uploaded").as_bool()};
}

json::object put_command(const std::string& name, DType dtype, const Dims& shape, const std::string& device) {
  json::object command = {
      {"command", "tensor_put"}, {"name", name}, {"dtype", name_of(dtype)}, {"shape", to_array(shape)}};
  if (!device.empty()) command["device"] = device;
  return command;
}

}  // namespace fkq
