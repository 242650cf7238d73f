#include "store/history/schema.h"

#include <fmt/core.h>

#include "kernels/base/error.h"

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

/// How many jobs were ever written, for comparing with a `Watermark`. It needs no new format: a release that does not
/// know the table leaves both numbers as they are.
constexpr const char* kTally = R"sql(
  CREATE TABLE tally (jobs INTEGER NOT NULL);
  INSERT INTO tally VALUES (0);
)sql";

constexpr const char* kColumns = R"sql(
  SELECT tables.name AS owner, columns.name, upper(columns.type) AS type, columns.pk, columns.dflt_value
  FROM sqlite_schema AS tables, pragma_table_info(tables.name) AS columns
  WHERE tables.name IN ('ids', 'words', 'problems', 'runs', 'steps', 'tally') ORDER BY 1, columns.cid)sql";

/// A number above this comes from damage, and not from a release.
constexpr std::int64_t kLastPlausibleFormat = 127;

/// Each row's first job stands apart from the rest, so that it can be found by the table's own key.
constexpr const char* kJobsView = R"sql(
    SELECT runs.id AS id, {0} FROM runs LEFT JOIN problems ON problems.id = runs.problem
    UNION ALL
    SELECT runs.id + step, {0} FROM runs CROSS JOIN steps ON step > 0 AND step < count
      LEFT JOIN problems ON problems.id = runs.problem WHERE count > 1)sql";

void refuse_newer(const std::filesystem::path& path, std::int64_t format) {
  if (format > kHistoryFormat && format <= kLastPlausibleFormat) {
    fail(Code::store_fault, "{} has format {}, from a newer fkq; this one reads up to format {}", path.string(), format,
         kHistoryFormat);
  }
}

void upgrade(Sqlite& database, std::int64_t format) {
  std::string steps;
  if (format < 1) steps += kFormat1;
  if (format < 2) steps += fmt::format(kFormat2, kLongestRun, fmt::format(kJobsView, kJobColumns));
  if (database.run("SELECT 1 FROM sqlite_schema WHERE name = 'tally'").empty()) steps += kTally;
  if (!steps.empty())
    database.script(fmt::format("BEGIN IMMEDIATE; {} PRAGMA user_version = {}; COMMIT", steps, kHistoryFormat));
}

}  // namespace

std::string is_sound_run() {
  return fmt::format(R"sql((
    typeof(uid) = 'integer' AND typeof(submitted_us) = 'integer' AND typeof(state) = 'integer'
    AND typeof(count) = 'integer' AND count BETWEEN 1 AND {} AND id > 0
    AND coalesce(device_us, 0) BETWEEN -1e300 AND 1e300))sql",
                     kLongestRun);
}

void require_readable_history(const std::filesystem::path& path) {
  if (!std::filesystem::exists(path)) return;
  // Even a reader leaves files beside a WAL database, and one that may write removes them as it closes. But that one
  // would also fold a log that a crash left into the database.
  const bool has_log = std::filesystem::exists(path.string() + "-wal");
  std::int64_t format = 0;
  try {
    format = Sqlite(path, has_log ? Sqlite::Access::read : Sqlite::Access::write).integer("PRAGMA user_version");
  } catch (const Error&) {
    // It is damaged, busy or out of room. Opening it will find that out again.
    return;
  }
  refuse_newer(path, format);
}

Sqlite open_history(const std::filesystem::path& path) {
  Sqlite database(path, Sqlite::Access::write);
  const std::int64_t format = database.integer("PRAGMA user_version");
  refuse_newer(path, format);
  if (format < 0 || format > kHistoryFormat) throw Damage(fmt::format("it claims to have format {}", format));
  // auto_vacuum takes effect only before the first table.
  if (format == 0) database.script("PRAGMA auto_vacuum = INCREMENTAL");
  database.script("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL");
  upgrade(database, format);

  Sqlite model(":memory:", Sqlite::Access::write);
  upgrade(model, 0);
  if (database.run(kColumns) != model.run(kColumns) || database.integer("SELECT count(*) FROM ids") != 1)
    throw Damage("it lacks some of its tables or columns");
  return database;
}

void require_whole_history(Sqlite& database) {
  const std::string verdict = string_at(database.run("PRAGMA integrity_check(1)").at(0), "integrity_check");
  if (verdict != "ok") throw Damage(verdict);
  if (database.integer("SELECT count(*) FROM runs WHERE NOT " + is_sound_run()) > 0)
    throw Damage("a row holds impossible values");
  if (database.integer("SELECT count(*) FROM steps WHERE step BETWEEN 0 AND ?", {kLongestRun - 1}) != kLongestRun)
    throw Damage("the table steps lacks rows");
}

}  // namespace fkq
