#include "store/history.h"

#include <algorithm>

#include <spdlog/spdlog.h>

#include "kernels/problem/names.h"

namespace fkq {
namespace {

constexpr std::int64_t kFewestReservedIds = 4096;
constexpr std::int64_t kMostReservedIds = 1 << 20;
constexpr std::size_t kRememberedWords = 4096;
/// Between two commits, so that a stream of jobs shares each flush to the disk and never has to wake the writer.
constexpr std::chrono::milliseconds kPause{10};
constexpr std::chrono::seconds kPauseAfterFailure{1};

constexpr const char* kUnusedWords = R"sql(
  SELECT id FROM words EXCEPT SELECT name FROM runs EXCEPT SELECT state FROM runs EXCEPT SELECT device FROM runs
  EXCEPT SELECT choice FROM runs EXCEPT SELECT source FROM runs EXCEPT SELECT error_code FROM runs)sql";
constexpr const char* kUnusedProblems = "SELECT id FROM problems EXCEPT SELECT problem FROM runs";

json::value unless_empty(const std::string& text) { return text.empty() ? json::value() : json::value(text); }

/// Nobody knows how far the ids of a damaged file went, but none grew by a million a second since 1970.
Sqlite replace_damaged(const std::filesystem::path& path, const Damage& damage) {
  move_aside(path, damage, {"-wal", "-shm"});
  Sqlite database = open_history(path);
  database.run("UPDATE ids SET first_unreserved = ?", {std::time(nullptr) * 1'000'000});
  return database;
}

Sqlite open_or_replace(const std::filesystem::path& path) try {
  return open_history(path);
} catch (const Damage& damage) {
  return replace_damaged(path, damage);
}

}  // namespace

History::History(const std::filesystem::path& path)
    : path_(path),
      database_(open_or_replace(path)),
      words_(kRememberedWords),
      problems_(kRememberedWords),
      first_id_(database_->integer("SELECT first_unreserved FROM ids")),
      next_id_(first_id_.load()),
      reserved_end_(first_id_.load()),
      writer_([this](const std::stop_token& stop) { write_until_stopped(stop); }) {}

History::~History() {
  writer_.request_stop();
  writer_.join();
  try {
    commit_waiting();
    reserve_ids(next_id_);
  } catch (const std::exception& error) {
    if (!uncommitted_.empty()) spdlog::error("{} rows of history are lost: {}", uncommitted_.size(), error.what());
  }
}

/// A crash skips the ids that were reserved, so a quiet daemon reserves few.
std::int64_t History::ids_to_reserve() const {
  return std::clamp(8 * (next_id_ - first_id_), kFewestReservedIds, kMostReservedIds);
}

void History::reserve_ids(std::int64_t end) {
  database_->run("UPDATE ids SET first_unreserved = ?", {end});
  reserved_end_ = end;
}

std::int64_t History::next_id() {
  // The writer reserves ahead, so this is rare.
  if (next_id_ == reserved_end_) {
    if (const std::string why = trouble(); !why.empty()) fail(Code::store_fault, "no job can be recorded: {}", why);
    const std::scoped_lock lock(database_mutex_);
    if (next_id_ == reserved_end_) reserve_ids(next_id_ + ids_to_reserve());
  }
  return next_id_++;
}

void History::skip_to(std::int64_t id) {
  const std::scoped_lock lock(database_mutex_);
  if (id > next_id_) first_id_ = next_id_ = reserved_end_ = id;
}

void History::add(HistoryRow row) {
  const std::scoped_lock lock(waiting_mutex_);
  waiting_.push_back(std::move(row));
  ++backlog_;
  if (std::exchange(is_asleep_, false)) arrived_.notify_one();
}

std::string History::trouble() const {
  const std::scoped_lock lock(waiting_mutex_);
  return trouble_;
}

void History::write_until_stopped(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    std::string trouble;
    try {
      commit_waiting();
    } catch (const std::exception& error) {
      trouble = error.what();
    }
    ++attempts_;
    std::unique_lock lock(waiting_mutex_);
    if (trouble_.empty() && !trouble.empty()) spdlog::error("history is waiting until it can be written: {}", trouble);
    if (!trouble_.empty() && trouble.empty()) spdlog::info("history is being written again");
    trouble_ = trouble;
    arrived_.wait_for(lock, stop, trouble.empty() ? kPause : kPauseAfterFailure, [] { return false; });
    is_asleep_ = backlog_ == 0 && trouble.empty();
    arrived_.wait(lock, stop, [&] { return !is_asleep_; });
  }
}

void History::commit_waiting() {
  const std::scoped_lock lock(database_mutex_);
  std::vector<HistoryRow> arrived;
  {
    const std::scoped_lock waiting_lock(waiting_mutex_);
    arrived.swap(waiting_);
  }
  std::ranges::move(arrived, std::back_inserter(uncommitted_));
  if (uncommitted_.empty()) return;
  try {
    commit_uncommitted();
  } catch (const Damage& damage) {
    *database_ = replace_damaged(path_, damage);
    reserve_ids(reserved_end_);
    commit_uncommitted();
  }
}

void History::commit_uncommitted() {
  try {
    database_->run("BEGIN IMMEDIATE");
    for (const HistoryRow& row : uncommitted_) insert(row);
    database_->run("COMMIT");
  } catch (const Error&) {
    database_->roll_back();
    // The numbers that this transaction gave out went with it.
    words_.clear();
    problems_.clear();
    throw;
  }
  backlog_ -= std::exchange(uncommitted_, {}).size();
  if (const std::int64_t count = ids_to_reserve(); reserved_end_ - next_id_ < count / 2) reserve_ids(next_id_ + count);
}

json::value History::word_id(const std::string& text) {
  if (text.empty()) return nullptr;
  if (const auto* known = words_.find(text)) return *known;
  database_->run("INSERT OR IGNORE INTO words (text) VALUES (?)", {json::value(text)});
  return words_.put(text, note_use(database_->integer("SELECT id FROM words WHERE text = ?", {json::value(text)})));
}

json::value History::problem_id(const std::string& key, const std::string& description) {
  if (key.empty()) return nullptr;
  if (const auto* known = problems_.find(key)) return *known;
  database_->run("INSERT OR IGNORE INTO problems (key, description) VALUES (?, ?)",
                 {json::value(key), json::value(description)});
  return problems_.put(key, note_use(database_->integer("SELECT id FROM problems WHERE key = ?", {json::value(key)})));
}

void History::insert(const HistoryRow& row) {
  const Result& result = row.result;
  const auto& failure = result.failure;
  const auto if_done = [&](json::value value) {
    return result.state == State::done ? std::move(value) : json::value();
  };
  database_->run(
      "INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
      {result.id, row.uid, row.submitted_at, if_done(result.device_us), if_done(result.batch_size),
       problem_id(result.key, row.problem), word_id(result.name), word_id(std::string(name_of(result.state))),
       word_id(result.device), word_id(result.choice), if_done(word_id(std::string(name_of(result.source)))),
       word_id(failure ? std::string(name_of(failure->code)) : ""), unless_empty(failure ? failure->message : ""),
       row.count});
}

bool History::prune(std::int64_t most_rows, std::int64_t oldest_us) {
  constexpr std::int64_t kRowsAtATime = 10'000;
  // Counting takes long, so it has a connection of its own and commits go on meanwhile.
  if (!excess_rows_)
    excess_rows_ = Sqlite(path_, Sqlite::Access::read).integer("SELECT count(*) FROM runs") - most_rows;
  std::unique_lock lock(database_mutex_);
  const bool is_too_long = *excess_rows_ > 0;
  database_->run("DELETE FROM runs WHERE id IN (SELECT id FROM runs ORDER BY id LIMIT ?) AND submitted_us < ?",
                 {is_too_long ? std::min(*excess_rows_, kRowsAtATime) : kRowsAtATime,
                  is_too_long ? std::numeric_limits<std::int64_t>::max() : oldest_us});
  const std::int64_t deleted = database_->integer("SELECT changes()");
  *excess_rows_ -= deleted;
  if (deleted > 0) return database_->script("PRAGMA incremental_vacuum"), has_pruned_ = true;
  excess_rows_.reset();
  lock.unlock();
  if (std::exchange(has_pruned_, false)) delete_unused();
  return false;
}

std::int64_t History::note_use(std::int64_t number) {
  if (used_meanwhile_) used_meanwhile_->insert(number);
  return number;
}

/// The scans take seconds, so commits go on beside them.
void History::delete_unused() {
  constexpr std::size_t kAtATime = 10'000;
  for (const auto& [table, query] : {std::pair{"words", kUnusedWords}, std::pair{"problems", kUnusedProblems}}) {
    std::unique_lock lock(database_mutex_);
    words_.clear();
    problems_.clear();
    used_meanwhile_.emplace();
    lock.unlock();
    const json::array unused = Sqlite(path_, Sqlite::Access::read).run(query);
    for (const auto* row = unused.begin(); row != unused.end();) {
      const std::scoped_lock deleting(database_mutex_);
      json::array numbers;
      for (; row != unused.end() && numbers.size() < kAtATime; ++row) {
        if (!used_meanwhile_->contains(row->at("id").as_int64())) numbers.push_back(row->at("id"));
      }
      database_->run(fmt::format("DELETE FROM {} WHERE id IN (SELECT value FROM json_each(?))", table),
                     {json::value(to_text(numbers))});
    }
    lock.lock();
    used_meanwhile_.reset();
  }
}

}  // namespace fkq
