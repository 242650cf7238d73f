#include "store/history_query.h"

#include <algorithm>

#include <fmt/core.h>

#include "store/history_schema.h"

namespace fkq {
namespace {

/// Takes what `values_of` gives.
constexpr const char* kMatches = R"sql(
      (?2 IS NULL OR uid = ?2) AND (?3 IS NULL OR submitted_us >= ?3) AND (?4 IS NULL OR submitted_us < ?4)
  AND (?5 IS NULL OR state = (SELECT id FROM words WHERE text = ?5))
  AND (?6 IS NULL OR problem IN (SELECT id FROM problems WHERE substr(key, 1, length(?6)) = ?6))
  AND (?7 IS NULL OR name IN (SELECT id FROM words WHERE text GLOB ?7))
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

json::array latest_jobs(const std::filesystem::path& history, const HistoryQuery& query) {
  // Rows are in the order of their ids, so the last jobs lie within as many rows, and within far fewer if runs are
  // long.
  const std::string last_runs = fmt::format(R"sql((
    SELECT * FROM (SELECT *, sum(wanted) OVER (ORDER BY id DESC) - wanted AS later FROM (
      SELECT *, min(count, ?8 - id) AS wanted FROM runs WHERE {} ORDER BY id DESC LIMIT ?1)) WHERE later < ?1))sql",
                                            kMatches);
  json::array rows =
      Sqlite(history, Sqlite::Access::read)
          .run(fmt::format("SELECT * FROM ({}) WHERE id < ?8 ORDER BY id DESC LIMIT ?1", jobs_in(last_runs)),
               values_of(query));
  std::ranges::reverse(rows);
  return rows;
}

json::array sum_jobs(const std::filesystem::path& history, const HistoryQuery& query, SumBy by) {
  const bool by_user = by == SumBy::user;
  return Sqlite(history, Sqlite::Access::read)
      .run(fmt::format(R"sql(
        SELECT {}, sum(count) AS jobs,
          sum(iif(state = (SELECT id FROM words WHERE text = 'failed'), count, 0)) AS failed,
          total(device_us * count) AS device_us
        FROM runs LEFT JOIN problems ON problems.id = runs.problem WHERE {}
        GROUP BY {} ORDER BY total(device_us * count) DESC, 1 LIMIT ?1)sql",
                       by_user ? "uid" : "key, description AS problem", kMatches, by_user ? "uid" : "runs.problem"),
           values_of(query));
}

}  // namespace fkq
