#include "store/history/job_ids.h"

#include <algorithm>
#include <cstdlib>

#include <spdlog/spdlog.h>

namespace fkq {

JobIds::JobIds(const std::filesystem::path& folder) : markers_(folder, "next-id") {
  // A backup that was copied over the folder leaves two.
  for (const std::string& word : markers_.list())
    reserved_end_ = std::max<std::int64_t>(reserved_end_, std::strtoll(word.c_str(), nullptr, 10));
  was_recorded_ = reserved_end_ > 0;
  skip_to(reserved_end_);
}

JobIds::~JobIds() {
  try {
    if (reserved_end_ != next_) record(next_);
  } catch (const std::exception& error) {
    spdlog::warn("some ids will be skipped: {}", error.what());
  }
}

void JobIds::record(std::int64_t end) {
  markers_.replace(std::to_string(reserved_end_), std::to_string(end));
  reserved_end_ = end;
}

void JobIds::reserve_ahead() {
  constexpr std::int64_t kFewestReservedIds = 4096;
  constexpr std::int64_t kMostReservedIds = 1 << 20;
  constexpr std::int64_t kReservedPerUsedId = 8;
  const std::scoped_lock lock(mutex_);
  // A crash skips the ids that were reserved, so a quiet daemon reserves few.
  const std::int64_t count = std::clamp(kReservedPerUsedId * (next_ - first_), kFewestReservedIds, kMostReservedIds);
  if (reserved_end_ - next_ < count / 2) record(next_ + count);
}

std::int64_t JobIds::next() {
  if (next_ >= reserved_end_) reserve_ahead();
  return next_++;
}

void JobIds::skip_to(std::int64_t id) {
  if (id > next_) first_ = next_ = id;
}

}  // namespace fkq
