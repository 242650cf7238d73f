#include "cli/client/private_daemon.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <thread>

#include "daemon/protocol/places.h"
#include "daemon/protocol/process.h"

namespace fkq {
namespace {

constexpr const char* kIdleSeconds = "120";
constexpr std::int64_t kLongestLog = std::int64_t{4} << 20;
constexpr std::chrono::milliseconds kPause(5);

/// Says where the daemon listens. Its user's other sessions, such as cron's, may have another runtime folder or none.
std::filesystem::path signpost(const Places& places) { return places.state / "socket-path"; }

std::string last_line(const File& log, std::int64_t from) {
  std::string text = log.read_at(from, log.size() - from);
  text.erase(text.find_last_not_of('\n') + 1);
  return text.substr(text.rfind('\n') + 1);
}

/// Whoever holds it may start the daemon.
File take_start_lock(const Places& places) {
  make_private_folder(places.state);
  make_private_folder(places.socket.parent_path());
  File lock = File::open(places.state / "start.lock", O_RDWR | O_CREAT);
  if (TEMP_FAILURE_RETRY(flock(lock.get(), LOCK_EX)) != 0)
    fail_with_errno(Code::no_daemon, "cannot lock " + places.state.string());
  return lock;
}

/// `words` go before the daemon's own.
Client launch(const Places& places, std::vector<std::string> words, const char* idle_seconds) {
  const auto log_path = places.state / "fkqd.log";
  const bool is_long = std::filesystem::exists(log_path) && std::filesystem::file_size(log_path) > kLongestLog;
  const File log = File::open(log_path, O_RDWR | O_CREAT | O_APPEND | (is_long ? O_TRUNC : 0));
  const std::int64_t logged = log.size();
  std::filesystem::remove(signpost(places));
  std::filesystem::create_symlink(places.socket, signpost(places));
  words.insert(words.end(), {sibling_program("fkqd"), "--socket", places.socket, "--state-dir", places.state,
                             "--idle-exit", idle_seconds});
  const pid_t daemon = spawn(words, {{STDOUT_FILENO, log}, {STDERR_FILENO, log}});
  for (int status = 0;; std::this_thread::sleep_for(kPause)) {
    if (auto client = Client::try_socket(places.socket)) return *std::move(client);
    if (waitpid(daemon, &status, WNOHANG) != 0) {
      fail(Code::no_daemon, "it {}: {} (see {})", describe_exit(status), last_line(log, logged), log_path.string());
    }
  }
}

/// Empty if stopping the daemon would lose nothing.
std::string what_it_holds(Client& daemon) {
  const json::value status = daemon.ask({{"command", "status"}});
  if (number_at(status, "detached") > 0) return "detached jobs to run";
  for (const json::value& device : status.at("devices").as_array()) {
    if (number_at(device, "queued") + number_at(device, "running") > 0) return "jobs under way";
    if (string_at(device, "state").starts_with("drain")) return "a drained device";
  }
  return daemon.ask({{"command", "tensor_list"}}).at("tensors").as_array().empty() ? "" : "resident tensors";
}

/// A process that has ended counts as gone, even if its parent never waits for it.
bool is_running(pid_t process) {
  std::string status;
  std::getline(std::ifstream(fmt::format("/proc/{}/stat", process)), status);
  return !status.empty() && status.find(") Z ") == std::string::npos;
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
  const File lock = take_start_lock(places);
  if (auto client = find_private_daemon()) return *std::move(client);
  return launch(places, {}, kIdleSeconds);
} catch (const std::exception& error) {
  fail(Code::no_daemon, "cannot start a private daemon: {}", error.what());
}

Client restart_private_daemon(const std::vector<std::filesystem::path>& folders) {
  const Places places = private_places();
  const File lock = take_start_lock(places);
  if (auto running = find_private_daemon()) {
    if (const std::string held = stop_unless_needed(*running); !held.empty()) {
      fail(Code::denied,
           "your private daemon must restart to load other libraries, but it has {}: wait, or `fkq stop` it", held);
    }
  }
  std::string search_path;
  for (const std::filesystem::path& folder : folders) search_path += ":" + folder.string();
  if (const char* usual = std::getenv("LD_LIBRARY_PATH"); usual != nullptr && *usual != '\0')
    search_path.append(":").append(usual);
  try {
    return launch(places, {"/usr/bin/env", "LD_LIBRARY_PATH=" + search_path.erase(0, 1)}, "1");
  } catch (const std::exception& error) {
    fail(Code::no_daemon, "cannot start a private daemon with those libraries: {}", error.what());
  }
}

std::string stop_unless_needed(Client& daemon) {
  if (std::string held = what_it_holds(daemon); !held.empty()) return held;
  const auto process = number_at<pid_t>(daemon.ask({{"command", "stop"}}), "pid");
  daemon.await_close();
  // It holds its state folder until it ends.
  while (is_running(process)) std::this_thread::sleep_for(kPause);
  return "";
}

}  // namespace fkq
