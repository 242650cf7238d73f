// The ids of jobs.
#pragma once

#include <atomic>
#include <mutex>

#include "store/durable/durable.h"

namespace fkq {

/// Ids are reserved on disk before they are given out, by the marker next-id.NUMBER. So none is given twice, whatever
/// happens to the daemon, and they do not depend on a history that may be busy, damaged or out of room.
class JobIds {
 public:
  explicit JobIds(const std::filesystem::path& folder);
  JobIds(const JobIds&) = delete;
  JobIds& operator=(const JobIds&) = delete;
  /// Gives back the reserved ids that were not used.
  ~JobIds();

  /// Whether the folder said where to go on.
  [[nodiscard]] bool was_recorded() const { return was_recorded_; }
  /// These two are for one thread at a time. `next` fails with `Code::store_fault` if it can reserve no more.
  std::int64_t next();
  /// Gives out no id below `id` from now on.
  void skip_to(std::int64_t id);

  /// For any thread: keeps `next` from having to wait for the disk.
  void reserve_ahead();
  /// Every id that has been given out is below this.
  [[nodiscard]] std::int64_t end() const { return next_; }

 private:
  void record(std::int64_t end);

  Markers markers_;
  bool was_recorded_ = false;
  /// Held while the marker changes.
  std::mutex mutex_;
  std::atomic<std::int64_t> first_ = 1;
  std::atomic<std::int64_t> next_ = 1;
  std::atomic<std::int64_t> reserved_end_ = 0;
};

}  // namespace fkq
