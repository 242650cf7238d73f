#include "cli/fkq/workload/logged_run.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "daemon/system/process.h"

namespace fkq {
namespace {

/// Both libraries put the process's id in place of %i, so child processes do not write over each other's logs.
std::vector<std::string> logging_environment(const std::string& folder) {
  std::vector<std::string> variables = {"CUBLASLT_LOG_LEVEL=2", "CUBLASLT_LOG_FILE=" + folder + "/cublaslt.%i.log",
                                        "CUDNN_LOGLEVEL_DBG=3", "CUDNN_LOGDEST_DBG=" + folder + "/cudnn.%i.log"};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view variable = *entry;
    if (!variable.starts_with("CUBLASLT_LOG_") && !variable.starts_with("CUDNN_LOG")) variables.emplace_back(variable);
  }
  return variables;
}

/// Unlike fkq's own programs, it keeps our terminal and our standard input.
pid_t start(const std::vector<std::string>& words, const std::vector<std::string>& variables, const sigset_t& mask) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &mask);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  pid_t child = 0;
  const int error = posix_spawnp(&child, words.at(0).c_str(), &actions, &attributes, pointers_to(words).data(),
                                 pointers_to(variables).data());
  posix_spawn_file_actions_destroy(&actions);
  posix_spawnattr_destroy(&attributes);
  if (error != 0) fail(Code::bad_file, "cannot run {}: {}", words[0], std::generic_category().message(error));
  return child;
}

}  // namespace

LoggedRun::LoggedRun() {
  const char* const given = std::getenv("TMPDIR");
  const std::filesystem::path parent = std::filesystem::absolute(given != nullptr && *given != '\0' ? given : "/tmp");
  std::string name = parent / "fkq-shapes-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) fail_with_errno(Code::bad_file, "cannot make a folder in " + parent.string());
  folder_ = name;
  // A parent that ignores SIGCHLD would leave us no child to wait for.
  std::signal(SIGCHLD, SIG_DFL);
  sigemptyset(&awaited_);
  for (const int signal : {SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGCHLD}) sigaddset(&awaited_, signal);
  pthread_sigmask(SIG_BLOCK, &awaited_, &usual_mask_);
}

LoggedRun::~LoggedRun() {
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
  // A second Ctrl-C, meant for a program that was slow to end, must not cost what was collected.
  for (const timespec no_wait{}; sigtimedwait(&awaited_, nullptr, &no_wait) > 0;) continue;
  pthread_sigmask(SIG_SETMASK, &usual_mask_, nullptr);
}

int LoggedRun::run(const std::vector<std::string>& words) const {
  const pid_t child = start(words, logging_environment(folder_), usual_mask_);
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    siginfo_t sent{};
    const int signal = sigwaitinfo(&awaited_, &sent);
    // What the terminal sends has reached the program too.
    if (signal > 0 && signal != SIGCHLD && sent.si_code != SI_KERNEL) kill(child, signal);
  }
  return status;
}

std::vector<std::string> LoggedRun::logs() const {
  std::vector<std::string> paths;
  for (const auto& entry : std::filesystem::directory_iterator(folder_)) paths.push_back(entry.path());
  std::ranges::sort(paths);
  return paths;
}

}  // namespace fkq
