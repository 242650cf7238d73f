// Running a program with its libraries' logging on.
#pragma once

#include <csignal>
#include <filesystem>
#include <string>
#include <vector>

namespace fkq {

/// While it lives, Ctrl-C and the like end the program and not this process, which is left to read and remove the logs.
class LoggedRun {
 public:
  LoggedRun();
  LoggedRun(const LoggedRun&) = delete;
  LoggedRun& operator=(const LoggedRun&) = delete;
  ~LoggedRun();

  /// Runs `words`, with their standard output on our standard error. Returns what `waitpid` gives.
  [[nodiscard]] int run(const std::vector<std::string>& words) const;
  /// One for each library in each process that loaded it.
  [[nodiscard]] std::vector<std::string> logs() const;

 private:
  std::filesystem::path folder_;
  sigset_t awaited_{};
  sigset_t usual_mask_{};
};

}  // namespace fkq
