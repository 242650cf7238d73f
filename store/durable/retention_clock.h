// How old a record is, on a host whose clock may be set.
#pragma once

#include <chrono>
#include <filesystem>
#include <vector>

namespace fkq {

/// Records bear the time of day, which can jump. This notices the jumps by comparing it with the time since the host
/// booted, and keeps them in a file. Nothing vouches for the time between two boots, so that counts as a jump too.
class RetentionClock {
 public:
  explicit RetentionClock(std::filesystem::path path);

  /// In seconds since 1970: the time for a new record.
  std::int64_t now();
  /// In seconds since 1970: a record that bears an earlier time has really been kept for `age`.
  std::int64_t cutoff(std::chrono::seconds age);

 private:
  /// In seconds. The clock showed `until` when the jump was noticed.
  struct Jump {
    std::int64_t until = 0;
    std::int64_t length = 0;
  };

  void save() const;

  std::filesystem::path path_;
  /// As of the last reading: the boot's id, and the times of day of that boot and of the reading.
  std::string boot_;
  std::int64_t booted_at_ = 0;
  std::int64_t read_at_ = 0;
  /// The oldest first.
  std::vector<Jump> jumps_;
};

}  // namespace fkq
