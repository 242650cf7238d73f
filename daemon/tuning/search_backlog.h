// The problems that deserve a search when the device is idle, and which goes next. Needs no device.
#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>

#include "kernels/job/job.h"

namespace fkq {

/// The problem that has cost the device most goes first. Those seen only once draw on an allowance that refills
/// slowly, so that a flood of shapes starts no flood of searches.
class SearchBacklog {
 public:
  using Time = std::chrono::steady_clock::time_point;

  struct Entry {
    Problem problem;
    std::string line;
    double device_us = 0;
    double calls = 0;
  };

  static constexpr std::size_t kCapacity = 1024;
  static constexpr double kAllowance = 32;
  static constexpr std::chrono::minutes kRefill{1};

  /// When full, it forgets the cheapest problem.
  void add(const std::string& bytes, const Job& job, double device_us);
  void remove(const std::string& bytes) { entries_.erase(bytes); }
  [[nodiscard]] bool has_eligible(Time now) const { return next(now) != entries_.end(); }
  std::optional<Entry> take(Time now);
  [[nodiscard]] std::size_t size() const { return entries_.size(); }

 private:
  using Entries = std::map<std::string, Entry>;

  [[nodiscard]] double allowance(Time now) const;
  [[nodiscard]] Entries::const_iterator next(Time now) const;

  Entries entries_;
  double allowance_ = kAllowance;
  Time allowance_at_;
};

}  // namespace fkq
