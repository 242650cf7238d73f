#include "store/history/query.h"

#include <algorithm>

#include <fmt/core.h>

#include "store/history/schema.h"

namespace fkq {
namespace {

/// Takes what `values_of` gives. Each row looks up its own key and name: a list of all that match would be made anew
/// for every page.
constexpr const char* kMatches = R"sql(
      (?2 IS NULL OR uid = ?2) AND (?3 IS NULL OR submitted_us >= ?3) AND (?4 IS NULL OR submitted_us < ?4)
  AND (?5 IS NULL OR state = (SELECT id FROM words WHERE text = ?5))
  AND (?6 IS NULL OR (SELECT substr(key, 1, length(?6)) FROM problems WHERE problems.id = runs.problem) = ?6)
  AND (?7 IS NULL OR (SELECT text FROM words WHERE words.id = runs.name) GLOB ?7)
  AND runs.id < ?8)sql";

std::vector<json::value> values_of(const HistoryQuery& query) {
  const auto or_null = [](const auto& value) { return value ? json::value(*value) : json::value(); };
  return {query.most,
          or_null(query.uid),
          or_null(query.since_us),
          or_null(query.until_us),
          or_null(query.state),
          or_null(query.key),
          or_null(query.name),
          query.before_id.value_or(std::numeric_limits<std::int64_t>::max())};
}

}  // namespace

std::int64_t start_of_last_jobs(Sqlite& history, const HistoryQuery& query, std::int64_t count) {
  std::int64_t start = 0;
  history.for_each_row(
      fmt::format("SELECT id, min(count, ?8 - id) AS jobs FROM runs WHERE {} ORDER BY id DESC", kMatches),
      values_of(query), [&](const json::object& run) {
        count -= run.at("jobs").as_int64();
        start = run.at("id").as_int64() + std::max<std::int64_t>(-count, 0);
        return count > 0;
      });
  return start;
}

json::array jobs_from(Sqlite& history, const HistoryQuery& query, std::int64_t start) {
  const std::string sql = fmt::format(R"sql(
    SELECT runs.id AS id, {}, min(runs.id + count, ?8) AS end_id
    FROM runs LEFT JOIN problems ON problems.id = runs.problem WHERE {} AND runs.id > ?9 ORDER BY runs.id)sql",
                                      kJobColumns, kMatches);
  std::vector<json::value> values = values_of(query);
  // A row that begins before `start` may reach past it.
  values.emplace_back(start - kLongestRun);
  json::array jobs;
  const auto has_room = [&] { return std::ssize(jobs) < query.most; };
  history.for_each_row(sql, values, [&](json::object run) {
    const auto end = run.at("end_id").to_number<std::int64_t>();
    run.erase("end_id");
    for (std::int64_t id = std::max(start, run.at("id").as_int64()); id < end && has_room(); ++id) {
      run["id"] = id;
      jobs.emplace_back(run);
    }
    return has_room();
  });
  return jobs;
}

std::int64_t end_of_jobs(Sqlite& history) {
  return history.integer("SELECT coalesce((SELECT id + count FROM runs ORDER BY id DESC LIMIT 1), 0)");
}

json::array sum_jobs(Sqlite& history, const HistoryQuery& query, SumBy by) {
  const bool by_user = by == SumBy::user;
  return history.run(
      fmt::format(R"sql(
        SELECT {}, sum(count) AS jobs,
          sum(iif(state = (SELECT id FROM words WHERE text = 'failed'), count, 0)) AS failed,
          total(device_us * count) AS device_us
        FROM runs LEFT JOIN problems ON problems.id = runs.problem WHERE {}
        GROUP BY {} ORDER BY total(device_us * count) DESC, 1 LIMIT ?1)sql",
                  by_user ? "uid" : "key, description AS problem", kMatches, by_user ? "uid" : "runs.problem"),
      values_of(query));
}

}  // namespace fkq
