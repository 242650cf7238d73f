// How much a worker is given at a time: enough to keep it busy, and so little that a small job or a user with a lower
// standing never waits long. Whatever has to wait makes the next batch larger. Needs no device.
#pragma once

#include <cstdint>
#include <map>

namespace fkq {

/// A job that takes longer than this is heavy.
inline constexpr double kLightUs = 200;
/// A batch is closed once it has this much work, or this many jobs.
inline constexpr double kBatchUs = 1000;
inline constexpr std::size_t kMostBatchJobs = 256;

/// What one ticket asks of the worker.
struct Demand {
  std::uint32_t uid = 0;
  double microseconds = 0;
  std::int64_t bytes = 0;
  bool is_express = false;
  /// It would join an express batch that has light jobs already.
  bool joins_light_jobs = false;
  /// Enough wait behind it to fill a batch.
  bool has_backlog = false;
  bool runs_alone = false;

  [[nodiscard]] bool is_heavy() const { return microseconds > kLightUs; }
};

/// What the worker has been given and has not finished.
struct Load {
  int tickets = 0;
  int light_express_batches = 0;
  double light_us = 0;
  int lanes = 0;
  std::map<std::uint32_t, int> lanes_by_user;
  int heavy_jobs = 0;
  double heavy_us = 0;
  std::int64_t bytes = 0;
};

enum class Admission : std::uint8_t {
  go,
  /// Other users' tickets may pass it.
  yield,
  /// It needs the running work to end, so nothing else may start.
  block,
  /// Resident tensors leave it no room.
  starve,
};

/// `free_bytes` is what resident tensors leave of the device's memory.
Admission judge(const Demand& demand, const Load& load, std::int64_t free_bytes);

}  // namespace fkq
