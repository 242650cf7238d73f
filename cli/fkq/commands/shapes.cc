// `fkq shapes`: a job line for each distinct problem.
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>

#include <fmt/format.h>

#include "cli/fkq/commands/commands.h"
#include "cli/fkq/commands/residents.h"
#include "cli/fkq/output/table.h"
#include "cli/fkq/workload/workload.h"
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
pid_t start_program(const std::vector<std::string>& words, const std::vector<std::string>& variables,
                    const sigset_t& mask) {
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

/// Runs a program with its libraries' logging on. While this lives, Ctrl-C and the like end the program and not this
/// process, which is left to read and remove the logs.
class LoggedRun {
 public:
  LoggedRun() {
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

  LoggedRun(const LoggedRun&) = delete;
  LoggedRun& operator=(const LoggedRun&) = delete;

  ~LoggedRun() {
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
    // A second Ctrl-C, meant for a program that was slow to end, must not cost what was collected.
    for (const timespec no_wait{}; sigtimedwait(&awaited_, nullptr, &no_wait) > 0;) continue;
    pthread_sigmask(SIG_SETMASK, &usual_mask_, nullptr);
  }

  /// Runs `words`, with their standard output on our standard error. Returns what `waitpid` gives.
  [[nodiscard]] int run(const std::vector<std::string>& words) const {
    const pid_t child = start_program(words, logging_environment(folder_), usual_mask_);
    int status = 0;
    while (waitpid(child, &status, WNOHANG) == 0) {
      siginfo_t sent{};
      const int signal = sigwaitinfo(&awaited_, &sent);
      // What the terminal sends has reached the program too.
      if (signal > 0 && signal != SIGCHLD && sent.si_code != SI_KERNEL) kill(child, signal);
    }
    return status;
  }

  /// One for each library in each process that loaded it.
  [[nodiscard]] std::vector<std::string> logs() const {
    std::vector<std::string> paths;
    for (const auto& entry : std::filesystem::directory_iterator(folder_)) paths.push_back(entry.path());
    std::ranges::sort(paths);
    return paths;
  }

 private:
  std::filesystem::path folder_;
  sigset_t awaited_{};
  sigset_t usual_mask_{};
};

void print_jobs(const Workload& workload) {
  double calls = 0;
  for (const WorkItem& item : workload.items) {
    json::object job = parse_json(item.job.line).as_object();
    job["calls"] = item.calls;
    print_json(job);
    calls += item.calls;
  }
  flush_output();
  workload.print_remarks();
  remark(fmt::format("{} distinct problem(s) in {} call(s)", workload.items.size(), calls));
}

}  // namespace

int print_shapes(const CommonOptions& common, const std::vector<std::string>& paths,
                 const std::vector<std::string>& program) {
  Workload workload;
  int ending = 0;
  try {
    std::optional<LoggedRun> logged;
    if (!program.empty()) ending = logged.emplace().run(program);
    workload =
        read_workload(paths, resident_finder(common.socket), logged ? logged->logs() : std::vector<std::string>());
  } catch (const Error& error) {
    return complain(error) == kNoDaemon ? kNoDaemon : kWrongUsage;
  }
  print_jobs(workload);
  if (!program.empty() && workload.items.empty() && workload.skipped.empty()) {
    remark(
        fmt::format("nothing was logged: {} ran no GEMM through cuBLASLt and no convolution through cuDNN 9. Did it "
                    "use the GPU, and did it pass its environment on to the processes that do?",
                    program[0]));
  }
  if (ending != 0) remark(fmt::format("{} {}, so problems may be missing", program[0], describe_exit(ending)));
  return ending == 0 && workload.bad_jobs.empty() ? kAllDone : kSomeFailed;
}

}  // namespace fkq
