#include "store/durable/retention_clock.h"

#include <algorithm>
#include <ctime>
#include <fstream>
#include <sstream>

#include <spdlog/spdlog.h>

#include "store/durable/durable.h"

namespace fkq {
namespace {

/// Both clocks are read in whole seconds.
constexpr std::int64_t kShortestJump = 3;
constexpr std::size_t kMostJumps = 256;

std::int64_t seconds_on(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return time.tv_sec;
}

std::string boot_id() {
  std::string id = "unknown";
  std::ifstream("/proc/sys/kernel/random/boot_id") >> id;
  return id;
}

}  // namespace

RetentionClock::RetentionClock(std::filesystem::path path) : path_(std::move(path)) {
  std::istringstream text(read_checked(path_).value_or(""));
  text >> boot_ >> booted_at_ >> read_at_;
  for (Jump jump; text >> jump.until >> jump.length;) jumps_.push_back(jump);
  now();
}

void RetentionClock::save() const try {
  std::string text = fmt::format("{} {} {}", boot_, booted_at_, read_at_);
  for (const Jump& jump : jumps_) text += fmt::format("\n{} {}", jump.until, jump.length);
  write_checked(path_, text, Flush::yes);
} catch (const Error& error) {
  // The next daemon finds the same jumps from the older file.
  spdlog::debug("{}", error.what());
}

std::int64_t RetentionClock::now() {
  constexpr std::int64_t kSaveEverySeconds = 600;
  const std::int64_t now = seconds_on(CLOCK_REALTIME);
  const std::int64_t booted_at = now - seconds_on(CLOCK_BOOTTIME);
  static const std::string kBoot = boot_id();
  const bool is_same_boot = kBoot == boot_;
  const std::int64_t length = booted_at - (is_same_boot ? booted_at_ : read_at_);
  const bool has_jumped = !boot_.empty() && std::abs(length) >= kShortestJump;
  if (is_same_boot && !has_jumped && now - read_at_ < kSaveEverySeconds) return now;
  if (has_jumped) jumps_.push_back({now, length});
  if (jumps_.size() > kMostJumps) jumps_.erase(jumps_.begin());
  boot_ = kBoot;
  booted_at_ = booted_at;
  read_at_ = now;
  save();
  return now;
}

std::int64_t RetentionClock::cutoff(std::chrono::seconds age) {
  const std::int64_t by_the_clock = now() - age.count();
  // What the clock showed `age` ago. Records that were made since a jump back may bear earlier times than that.
  std::int64_t shown = by_the_clock;
  std::int64_t earliest = by_the_clock;
  for (auto jump = jumps_.rbegin(); jump != jumps_.rend() && shown <= jump->until; ++jump) {
    shown -= jump->length;
    earliest = std::min(earliest, shown);
  }
  return earliest;
}

}  // namespace fkq
