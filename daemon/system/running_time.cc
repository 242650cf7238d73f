#include "daemon/system/running_time.h"

#include <algorithm>
#include <fstream>
#include <string>

#include "daemon/system/process.h"

namespace fkq {
namespace {

/// Empty if it cannot be read.
std::string text_of_file(const std::string& path) {
  std::string text;
  std::getline(std::ifstream(path), text, '\0');
  return text;
}

/// Each line of /proc/PID/cgroup is NUMBER:CONTROLLERS:PATH. Version 2 of cgroups has the number 0.
bool is_frozen(pid_t process) {
  std::ifstream groups(fmt::format("/proc/{}/cgroup", process));
  for (std::string line; std::getline(groups, line);) {
    const std::string path = line.substr(line.find(':', line.find(':') + 1) + 1);
    if (line.find(":freezer:") != std::string::npos) {
      if (text_of_file("/sys/fs/cgroup/freezer" + path + "/freezer.state").starts_with("FR")) return true;
    } else if (line.starts_with("0::")) {
      for (const char* root : {"/sys/fs/cgroup", "/sys/fs/cgroup/unified"}) {
        if (text_of_file(root + path + "/cgroup.events").find("frozen 1") != std::string::npos) return true;
      }
    }
  }
  return false;
}

}  // namespace

RunningTime::Duration RunningTime::now() const {
  return counted_ + std::min<Duration>(std::chrono::steady_clock::now() - advanced_at_, 2 * kTick);
}

RunningTime::Duration RunningTime::advance(pid_t watched) {
  const char state = process_state(watched);
  if (state != 'T' && state != 't' && !is_frozen(watched)) counted_ = now();
  advanced_at_ = std::chrono::steady_clock::now();
  return counted_;
}

}  // namespace fkq
