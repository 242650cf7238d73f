// Questions to the history. Each reads through a connection of its own, so it holds up no commit, and may take long.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "kernels/problem/json.h"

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

/// The last rows of the view `jobs` that match, oldest first.
json::array latest_jobs(const std::filesystem::path& history, const HistoryQuery& query);

enum class SumBy : std::uint8_t { problem, user };

/// "key" and "problem", or "uid"; then "jobs", "failed" and "device_us". The largest time comes first.
json::array sum_jobs(const std::filesystem::path& history, const HistoryQuery& query, SumBy by);

}  // namespace fkq
