// Questions to the history. They may take long, so each is for `History::read`.
#pragma once

#include <cstdint>
#include <optional>

#include "store/history/sqlite.h"

namespace fkq {

/// What is left out matches every job.
struct HistoryQuery {
  std::optional<std::int64_t> uid;
  /// Microseconds since 1970. `until_us` itself is too late.
  std::optional<std::int64_t> since_us;
  std::optional<std::int64_t> until_us;
  std::optional<std::string> state;
  /// The start of a key.
  std::optional<std::string> key;
  /// With `*`, `?` and `[...]`.
  std::optional<std::string> name;
  std::optional<std::int64_t> before_id;
  std::int64_t most = 0;
};

/// The id of the oldest among the last `count` jobs that match.
std::int64_t start_of_last_jobs(Sqlite& history, const HistoryQuery& query, std::int64_t count);
/// The first `query.most` jobs that match from the id `start` on, with the columns of the view `jobs`.
json::array jobs_from(Sqlite& history, const HistoryQuery& query, std::int64_t start);
/// Every job in the history has an id below this.
std::int64_t end_of_jobs(Sqlite& history);

enum class SumBy : std::uint8_t { problem, user };

/// "key" and "problem", or "uid"; then "jobs", "failed" and "device_us". The largest time comes first.
json::array sum_jobs(Sqlite& history, const HistoryQuery& query, SumBy by);

}  // namespace fkq
