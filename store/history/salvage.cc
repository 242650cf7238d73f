#include "store/history/salvage.h"

#include <fcntl.h>

#include <algorithm>

#include "store/history/schema.h"
#include "store/history/sqlite_pages.h"

namespace fkq {
namespace {

constexpr std::size_t kWordColumns = 2;
constexpr std::size_t kProblemColumns = 3;
constexpr std::size_t kRunColumns = 14;

/// The tables differ in their number of columns. Those without an id are made anew.
void insert_found_row(Sqlite& database, std::int64_t rowid, std::vector<json::value> columns) {
  if (columns.size() < kWordColumns || !columns[0].is_null()) return;
  const bool is_text = std::all_of(columns.begin() + 1, columns.end(), std::mem_fn(&json::value::is_string));
  columns[0] = rowid;
  // Rows from format 1 lack their count.
  if (columns.size() == kRunColumns - 1) columns.emplace_back(1);
  if (columns.size() == kRunColumns) {
    database.run("INSERT OR IGNORE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", columns);
  } else if (columns.size() == kProblemColumns && is_text) {
    database.run("INSERT OR IGNORE INTO problems VALUES (?, ?, ?)", columns);
  } else if (columns.size() == kWordColumns && is_text) {
    database.run("INSERT OR IGNORE INTO words VALUES (?, ?)", columns);
  }
}

/// Otherwise a later word or problem would get the number of a lost one, and show in the old rows. None has number 0.
void unlink_lost_text(Sqlite& database) {
  database.run("UPDATE runs SET problem = 0 WHERE problem NOT IN (SELECT id FROM problems)");
  for (const char* column : {"name", "state", "device", "choice", "source", "error_code"})
    database.run(fmt::format("UPDATE runs SET {0} = 0 WHERE {0} NOT IN (SELECT id FROM words)", column));
}

/// Brings the rows in SQLite's log into the file, if the damage allows.
void fold_in_log(const std::filesystem::path& path) try {
  Sqlite database(path, Sqlite::Access::write);
  database.script("PRAGMA writable_schema = ON; PRAGMA wal_checkpoint");
} catch (const Damage&) {
  return;
}

void remove_database(const std::filesystem::path& path) {
  for (const char* suffix : {"", "-wal", "-shm", "-journal"}) std::filesystem::remove(path.string() + suffix);
}

}  // namespace

std::int64_t salvage_history(const std::filesystem::path& damaged, const std::filesystem::path& fresh,
                             const std::function<void()>& on_progress) try {
  remove_database(fresh);
  fold_in_log(damaged);
  Sqlite database = open_history(fresh);
  database.script("PRAGMA journal_mode = DELETE; BEGIN");
  for_each_row_in_pages(File::open(damaged, O_RDONLY, Code::store_fault),
                        [&](std::int64_t rowid, std::vector<json::value> columns) {
                          insert_found_row(database, rowid, std::move(columns));
                          on_progress();
                        });
  database.run("DELETE FROM runs WHERE NOT " + is_sound_run());
  unlink_lost_text(database);
  database.script("COMMIT");
  return database.integer("SELECT coalesce(sum(count), 0) FROM runs");
} catch (const std::exception&) {
  remove_database(fresh);
  throw;
}

}  // namespace fkq
