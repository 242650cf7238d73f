#include "store/history_schema.h"

#include <fmt/core.h>

#include "kernels/problem/error.h"

namespace fkq {
namespace {

/// Rows are narrow: whatever repeats is a number that points into `words` or `problems`. The view `jobs` is the
/// interface; the tables may change with the format.
constexpr const char* kFormat1 = R"sql(
  CREATE TABLE ids (first_unreserved INTEGER NOT NULL);
  INSERT INTO ids VALUES (1);
  CREATE TABLE words (id INTEGER PRIMARY KEY, text TEXT NOT NULL UNIQUE);
  CREATE TABLE problems (id INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, description TEXT NOT NULL);
  CREATE TABLE runs (
    id INTEGER PRIMARY KEY, uid INTEGER NOT NULL, submitted_us INTEGER NOT NULL, device_us REAL, batch_size INTEGER,
    problem INTEGER, name INTEGER, state INTEGER NOT NULL, device INTEGER, choice INTEGER, source INTEGER,
    error_code INTEGER, error TEXT);
)sql";

/// A row stands for `count` jobs that differ only in their ids, which follow each other. SQLite could not keep up with
/// a row for each. The view unrolls it by joining `steps`. Dropping the old view loses no data, and views that an owner
/// has built on it work again once it is made anew.
constexpr const char* kFormat2 = R"sql(
  DROP VIEW IF EXISTS jobs;
  ALTER TABLE runs ADD COLUMN count INTEGER NOT NULL DEFAULT 1;
  CREATE TABLE steps (step INTEGER PRIMARY KEY);
  WITH RECURSIVE counted (step) AS (SELECT 0 UNION ALL SELECT step + 1 FROM counted WHERE step + 1 < {})
    INSERT INTO steps SELECT step FROM counted;
  CREATE INDEX long_runs ON runs (id) WHERE count > 1;
  CREATE VIEW jobs AS {};
)sql";

}  // namespace

std::string jobs_in(const std::string& runs) {
  // Each row's first job stands apart from the rest, so that it can be found by the table's own key.
  return fmt::format(R"sql(
    SELECT runs.id AS id, {0} FROM {1} AS runs LEFT JOIN problems ON problems.id = runs.problem
    UNION ALL
    SELECT runs.id + step, {0} FROM {1} AS runs CROSS JOIN steps ON step > 0 AND step < count
      LEFT JOIN problems ON problems.id = runs.problem WHERE count > 1)sql",
                     R"sql(
    (SELECT text FROM words WHERE words.id = name) AS name,
    (SELECT text FROM words WHERE words.id = state) AS state,
    uid,
    key,
    description AS problem,
    (SELECT text FROM words WHERE words.id = device) AS device,
    strftime('%Y-%m-%dT%H:%M:%fZ', submitted_us / 1e6, 'unixepoch') AS submitted_at,
    device_us,
    (SELECT text FROM words WHERE words.id = choice) AS choice,
    (SELECT text FROM words WHERE words.id = source) AS source,
    batch_size,
    (SELECT text FROM words WHERE words.id = error_code) AS error_code,
    error)sql",
                     runs);
}

void require_readable_history(const std::filesystem::path& path) try {
  if (!std::filesystem::exists(path)) return;
  // Even a reader leaves files beside a WAL database, and one that may write removes them as it closes. But that one
  // would also fold a log that a crash left into the database.
  const bool has_log = std::filesystem::exists(path.string() + "-wal");
  const std::int64_t format =
      Sqlite(path, has_log ? Sqlite::Access::read : Sqlite::Access::write).integer("PRAGMA user_version");
  if (format > kHistoryFormat) {
    fail(Code::store_fault, "{} has format {}, from a newer fkq; this one reads up to format {}", path.string(), format,
         kHistoryFormat);
  }
} catch (const Damage&) {
  // It has no format, and opening it will find that out again.
  return;
}

Sqlite open_history(const std::filesystem::path& path) {
  require_readable_history(path);
  Sqlite database(path, Sqlite::Access::write);
  const std::int64_t format = database.integer("PRAGMA user_version");
  // auto_vacuum takes effect only before the first table.
  if (format == 0) database.script("PRAGMA auto_vacuum = INCREMENTAL");
  database.script("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL");
  if (format < kHistoryFormat) {
    database.script(fmt::format("BEGIN IMMEDIATE; {} {} PRAGMA user_version = {}; COMMIT", format < 1 ? kFormat1 : "",
                                fmt::format(kFormat2, kLongestRun, jobs_in("runs")), kHistoryFormat));
  }
  if (database.integer("SELECT count(*) FROM sqlite_schema WHERE name IN ('ids', 'runs')") != 2 ||
      database.integer("SELECT count(*) FROM ids") != 1) {
    throw Damage(path.string() + " lacks its tables");
  }
  return database;
}

}  // namespace fkq
