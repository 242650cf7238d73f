// Time that does not pass during a pause, for deadlines that blame whoever misses them.
#pragma once

#include <sys/types.h>

#include <chrono>

namespace fkq {

/// Counts the time in which both this process and a watched one could run. It leaves out SIGSTOP, a debugger's stop, a
/// frozen cgroup and a suspended virtual machine.
class RunningTime {
 public:
  using Duration = std::chrono::steady_clock::duration;

  /// Call `advance` this often while a deadline is open. A far longer gap is taken for a pause of this process.
  static constexpr std::chrono::milliseconds kTick{100};

  /// Counts the time since the last call, unless `watched` is paused. Returns `now`.
  Duration advance(pid_t watched);
  [[nodiscard]] Duration now() const;

 private:
  std::chrono::steady_clock::time_point advanced_at_ = std::chrono::steady_clock::now();
  Duration counted_{};
};

}  // namespace fkq
