#include "store/history.h"

#include <algorithm>

#include <spdlog/spdlog.h>

#include "kernels/problem/names.h"

namespace fkq {
namespace {

constexpr std::int64_t kIdBlock = 4096;
constexpr std::size_t kRememberedIds = 4096;

/// Format 1, which `user_version` holds. Rows are narrow: whatever repeats is a number that points into `words` or
/// `problems`. The view `jobs` is the interface; the tables may change with the format.
constexpr const char* kSchema = R"sql(
  BEGIN;
  CREATE TABLE ids (first_unreserved INTEGER NOT NULL);
  INSERT INTO ids VALUES (1);
  CREATE TABLE words (id INTEGER PRIMARY KEY, text TEXT NOT NULL UNIQUE);
  CREATE TABLE problems (id INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, description TEXT NOT NULL);
  CREATE TABLE runs (
    id INTEGER PRIMARY KEY, uid INTEGER NOT NULL, submitted_us INTEGER NOT NULL, device_us REAL, batch_size INTEGER,
    problem INTEGER, name INTEGER, state INTEGER NOT NULL, device INTEGER, choice INTEGER, source INTEGER,
    error_code INTEGER, error TEXT);
  CREATE VIEW jobs AS SELECT
    runs.id AS id,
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
    error
  FROM runs LEFT JOIN problems ON problems.id = runs.problem;
  PRAGMA user_version = 1;
  COMMIT;
)sql";

Sqlite open(const std::filesystem::path& path) {
  History::require_readable(path);
  Sqlite database(path, Sqlite::Access::write);
  const bool is_new = database.integer("PRAGMA user_version") == 0;
  // auto_vacuum takes effect only before the first table.
  database.script("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL");
  if (is_new) database.script(kSchema);
  return database;
}

json::value unless_empty(const std::string& text) { return text.empty() ? json::value() : json::value(text); }

}  // namespace

void History::require_readable(const std::filesystem::path& path) {
  if (!std::filesystem::exists(path)) return;
  // Even a reader leaves files beside a WAL database, and one that may write removes them as it closes. But that one
  // would also fold a log that a crash left into the database.
  const bool has_log = std::filesystem::exists(path.string() + "-wal");
  const std::int64_t format =
      Sqlite(path, has_log ? Sqlite::Access::read : Sqlite::Access::write).integer("PRAGMA user_version");
  if (format > kFormat) {
    fail(Code::store_fault, "{} has format {}, from a newer fkq; this one reads up to format {}", path.string(), format,
         kFormat);
  }
}

History::History(const std::filesystem::path& path)
    : database_(open(path)),
      words_(kRememberedIds),
      problems_(kRememberedIds),
      next_id_(database_.integer("SELECT first_unreserved FROM ids")),
      reserved_end_(next_id_),
      writer_([this](const std::stop_token& stop) { write_until_stopped(stop); }) {}

History::~History() {
  writer_.request_stop();
  writer_.join();
  try {
    commit_waiting();
    reserve_ids(next_id_);
  } catch (const std::exception& error) {
    spdlog::error("{} rows of history are lost: {}", uncommitted_.size(), error.what());
  }
}

void History::reserve_ids(std::int64_t end) {
  const std::scoped_lock lock(database_mutex_);
  database_.run("UPDATE ids SET first_unreserved = ?", {end});
  reserved_end_ = end;
}

std::int64_t History::next_id() {
  const std::scoped_lock lock(id_mutex_);
  if (next_id_ == reserved_end_) reserve_ids(next_id_ + kIdBlock);
  return next_id_++;
}

void History::add(HistoryRow row) {
  const std::scoped_lock lock(waiting_mutex_);
  waiting_.push_back(std::move(row));
  arrived_.notify_one();
}

void History::write_until_stopped(const std::stop_token& stop) {
  for (bool failed = false; !stop.stop_requested();) {
    {
      std::unique_lock lock(waiting_mutex_);
      if (failed) {
        arrived_.wait_for(lock, stop, std::chrono::seconds(1), [] { return false; });
      } else {
        arrived_.wait(lock, stop, [&] { return !waiting_.empty(); });
      }
    }
    try {
      commit_waiting();
      failed = false;
    } catch (const std::exception& error) {
      if (!std::exchange(failed, true)) spdlog::error("history is waiting until it can be written: {}", error.what());
    }
  }
}

void History::commit_waiting() {
  const std::scoped_lock lock(database_mutex_);
  {
    const std::scoped_lock waiting_lock(waiting_mutex_);
    std::ranges::move(waiting_, std::back_inserter(uncommitted_));
    waiting_.clear();
  }
  if (uncommitted_.empty()) return;
  try {
    database_.run("BEGIN IMMEDIATE");
    for (const HistoryRow& row : uncommitted_) insert(row);
    database_.run("COMMIT");
    uncommitted_.clear();
  } catch (const Error&) {
    database_.roll_back();
    // The ids that this transaction gave out went with it.
    words_.emplace(kRememberedIds);
    problems_.emplace(kRememberedIds);
    throw;
  }
}

json::value History::word_id(const std::string& text) {
  if (text.empty()) return nullptr;
  if (const auto* known = words_->find(text)) return *known;
  database_.run("INSERT OR IGNORE INTO words (text) VALUES (?)", {json::value(text)});
  return words_->put(text, database_.integer("SELECT id FROM words WHERE text = ?", {json::value(text)}));
}

json::value History::problem_id(const std::string& key, const std::string& description) {
  if (key.empty()) return nullptr;
  if (const auto* known = problems_->find(key)) return *known;
  database_.run("INSERT OR IGNORE INTO problems (key, description) VALUES (?, ?)",
                {json::value(key), json::value(description)});
  return problems_->put(key, database_.integer("SELECT id FROM problems WHERE key = ?", {json::value(key)}));
}

void History::insert(const HistoryRow& row) {
  const Result& result = row.result;
  const auto& failure = result.failure;
  const auto if_done = [&](json::value value) {
    return result.state == State::done ? std::move(value) : json::value();
  };
  database_.run(
      "INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
      {result.id, row.uid, row.submitted_at, if_done(result.device_us), if_done(result.batch_size),
       problem_id(result.key, row.problem), word_id(result.name), word_id(std::string(name_of(result.state))),
       word_id(result.device), word_id(result.choice), if_done(word_id(std::string(name_of(result.source)))),
       word_id(failure ? std::string(name_of(failure->code)) : ""), unless_empty(failure ? failure->message : "")});
}

json::array History::latest(std::int64_t count, std::optional<std::uint32_t> uid) {
  commit_waiting();
  const std::scoped_lock lock(database_mutex_);
  json::array rows = database_.run("SELECT * FROM jobs WHERE ?1 IS NULL OR uid = ?1 ORDER BY id DESC LIMIT ?2",
                                   {uid ? json::value(*uid) : json::value(), count});
  std::ranges::reverse(rows);
  return rows;
}

}  // namespace fkq
