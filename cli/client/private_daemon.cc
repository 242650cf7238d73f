#include "cli/client/private_daemon.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "daemon/protocol/places.h"
#include "daemon/protocol/process.h"

namespace fkq {
namespace {

constexpr const char* kIdleSeconds = "120";
constexpr std::int64_t kLongestLog = std::int64_t{4} << 20;

/// Says where the daemon listens. Its user's other sessions, such as cron's, may have another runtime folder or none.
std::filesystem::path signpost(const Places& places) { return places.state / "socket-path"; }

std::string last_line(const File& log, std::int64_t from) {
  std::string text = log.read_at(from, log.size() - from);
  text.erase(text.find_last_not_of('\n') + 1);
  return text.substr(text.rfind('\n') + 1);
}

}  // namespace

std::optional<Client> find_private_daemon() {
  const Places places = private_places();
  if (auto client = Client::try_socket(places.socket)) return client;
  std::error_code missing;
  const auto elsewhere = std::filesystem::read_symlink(signpost(places), missing);
  return missing ? std::nullopt : Client::try_socket(elsewhere);
}

Client start_private_daemon() try {
  const Places places = private_places();
  make_private_folder(places.state);
  make_private_folder(places.socket.parent_path());
  const File lock = File::open(places.state / "start.lock", O_RDWR | O_CREAT);
  if (TEMP_FAILURE_RETRY(flock(lock.get(), LOCK_EX)) != 0)
    fail_with_errno(Code::no_daemon, "cannot lock " + places.state.string());
  if (auto client = find_private_daemon()) return *std::move(client);

  const auto log_path = places.state / "fkqd.log";
  const bool is_long = std::filesystem::exists(log_path) && std::filesystem::file_size(log_path) > kLongestLog;
  const File log = File::open(log_path, O_RDWR | O_CREAT | O_APPEND | (is_long ? O_TRUNC : 0));
  const std::int64_t logged = log.size();
  std::filesystem::remove(signpost(places));
  std::filesystem::create_symlink(places.socket, signpost(places));
  const pid_t daemon = spawn(
      {sibling_program("fkqd"), "--socket", places.socket, "--state-dir", places.state, "--idle-exit", kIdleSeconds},
      {{STDOUT_FILENO, log}, {STDERR_FILENO, log}});
  for (int status = 0;; std::this_thread::sleep_for(std::chrono::milliseconds(5))) {
    if (auto client = Client::try_socket(places.socket)) return *std::move(client);
    if (waitpid(daemon, &status, WNOHANG) != 0) {
      fail(Code::no_daemon, "it {}: {} (see {})", describe_exit(status), last_line(log, logged), log_path.string());
    }
  }
} catch (const std::exception& error) {
  fail(Code::no_daemon, "cannot start a private daemon: {}", error.what());
}

}  // namespace fkq
