#include "store/history/history.h"

#include <algorithm>

#include <spdlog/spdlog.h>

#include "kernels/base/names.h"

namespace fkq {
namespace {

constexpr std::size_t kRememberedWords = 4096;
/// Between two commits, so that a stream of jobs shares each flush to the disk and never has to wake the writer.
constexpr std::chrono::milliseconds kPause{10};
constexpr std::chrono::seconds kPauseAfterFailure{1};
/// Damage to SQLite's log costs all that follows it there, so the log is emptied this often.
constexpr std::chrono::seconds kCheckpointEvery{1};
/// A larger file is left to `scrub`, so that it does not hold up the start.
constexpr std::uintmax_t kLargestCheckedAtOpen = 16 << 20;
/// Each waits a while for a database that is busy.
constexpr int kAttemptsAtClose = 5;
/// An id above this comes from damage. JSON's readers could not hold it.
constexpr std::int64_t kLastPlausibleId = std::int64_t{1} << 52;

constexpr const char* kUnusedWords = R"sql(
  SELECT id FROM words EXCEPT SELECT name FROM runs EXCEPT SELECT state FROM runs EXCEPT SELECT device FROM runs
  EXCEPT SELECT choice FROM runs EXCEPT SELECT source FROM runs EXCEPT SELECT error_code FROM runs)sql";
constexpr const char* kUnusedProblems = "SELECT id FROM problems EXCEPT SELECT problem FROM runs";

json::value unless_empty(const std::string& text) { return text.empty() ? json::value() : json::value(text); }

/// Where a damaged history's successor is made.
std::filesystem::path mended_path(const std::filesystem::path& path) { return path.string() + ".new"; }

std::int64_t count_jobs(const std::vector<HistoryRow>& rows) {
  std::int64_t jobs = 0;
  for (const HistoryRow& row : rows) jobs += row.count;
  return jobs;
}

}  // namespace

History::History(const std::filesystem::path& path, ReportDamage report)
    : path_(std::filesystem::absolute(path)),
      report_(std::move(report)),
      ids_(path_.parent_path()),
      watermark_(path_.parent_path() / "history.watermark"),
      words_(kRememberedWords),
      problems_(kRememberedWords) {
  // A crash came between the two renames of `replace_damaged`.
  if (!std::filesystem::exists(path_) && std::filesystem::exists(mended_path(path_)))
    std::filesystem::rename(mended_path(path_), path_);
  require_readable_history(path_);
  continue_ids();
  try {
    open_or_replace();
  } catch (const std::exception& error) {
    note_trouble(error.what());
  }
  writer_ = std::jthread([this](const std::stop_token& stop) { write_until_stopped(stop); });
}

History::~History() {
  writer_.request_stop();
  writer_.join();
  for (int attempt = 0; backlog_ > 0 && attempt < kAttemptsAtClose; ++attempt) {
    try {
      commit_waiting();
    } catch (const std::exception& error) {
      note_trouble(error.what());
    }
  }
  if (backlog_ == 0) return;
  spdlog::error("{} rows of history are lost: {}", backlog_.load(), trouble());
  watermark_.set(watermark_.get() + count_jobs(uncommitted_));
}

/// The file has the only record of the ids that earlier releases gave out, and a second one of ours.
void History::continue_ids() {
  if (!std::filesystem::exists(path_)) return;
  try {
    std::int64_t end = 0;
    read_once([&](Sqlite& database) { end = database.integer("SELECT first_unreserved FROM ids"); });
    if (end < 1 || end > kLastPlausibleId) throw Damage("its next id is impossible");
    ids_.skip_to(end);
  } catch (const Error&) {
    // Nobody knows how far the ids went, but none grew by a million a second since 1970.
    if (!ids_.was_recorded()) ids_.skip_to(std::time(nullptr) * 1'000'000);
  }
}

void History::open() {
  Sqlite database = open_history(path_);
  if (std::filesystem::file_size(path_) <= kLargestCheckedAtOpen) require_whole_history(database);
  const std::int64_t written = database.integer("SELECT jobs FROM tally");
  if (const std::int64_t lost = watermark_.get() - written; lost > 0) {
    report_(
        fmt::format("{} has lost the rows of the last {} job(s): it or its log was damaged or removed, or it could not "
                    "be written before the daemon stopped.",
                    path_.string(), lost));
  }
  watermark_.set(written);
  database_ = std::move(database);
}

void History::open_or_replace() {
  try {
    if (!damage_) return open();
  } catch (const Damage& damage) {
    damage_ = damage;
  }
  replace_damaged(*damage_);
  damage_.reset();
  open();
}

void History::replace_damaged(const Damage& damage) {
  database_.reset();
  words_.clear();
  problems_.clear();
  const std::filesystem::path fresh = mended_path(path_);
  try {
    const std::int64_t kept = salvage_history(path_, fresh, [this] { ++progress_; });
    report_(fmt::format("{} The rows of {} job(s) were kept, and any in the damaged part are lost.",
                        move_aside(path_, damage, {"-wal", "-shm"}), kept));
  } catch (const std::exception& error) {
    fail(Code::store_fault, "{} is damaged ({}), and cannot be mended yet: {}", path_.string(), damage.what(),
         error.what());
  }
  watermark_.set(0);
  std::filesystem::rename(fresh, path_);
  flush_folder(path_.parent_path());
  ++replacements_;
}

void History::read_once(const std::function<void(Sqlite&)>& query) {
  std::unique_lock lock(database_mutex_);
  Sqlite reader(path_, database_ ? Sqlite::Access::read : Sqlite::Access::read_alone);
  // One snapshot serves the whole query. Taking it opens the log, which must happen before the file can be replaced.
  reader.script("BEGIN; PRAGMA user_version");
  if (database_) lock.unlock();
  query(reader);
}

void History::read(const std::function<void(Sqlite&)>& query) {
  const int replacements = replacements_;
  try {
    return read_once(query);
  } catch (const Damage& damage) {
    const std::scoped_lock lock(database_mutex_);
    if (!database_) throw;
    if (replacements == replacements_) {
      // A query can also fail by its own fault, such as a pattern that is too long.
      try {
        // The writer's connection may remember the pages as they were.
        Sqlite reader(path_, Sqlite::Access::read);
        require_whole_history(reader);
        fail(Code::store_fault, "{}", damage.what());
      } catch (const Damage& found) {
        damage_ = found;
      }
      open_or_replace();
    }
  }
  read_once(query);
}

void History::scrub(const std::stop_token& stop) try {
  if (!trouble().empty()) return;
  read([&](Sqlite& database) {
    database.interrupt_on(stop);
    require_whole_history(database);
  });
} catch (const Error&) {
  if (!stop.stop_requested()) throw;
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

void History::note_trouble(const std::string& trouble) {
  const std::scoped_lock lock(waiting_mutex_);
  if (trouble_.empty() && !trouble.empty()) spdlog::error("history is waiting until it can be written: {}", trouble);
  if (!trouble_.empty() && trouble.empty()) spdlog::info("history is being written again");
  trouble_ = trouble;
}

void History::write_until_stopped(const std::stop_token& stop) {
  using Clock = std::chrono::steady_clock;
  Clock::time_point checkpoint_at = Clock::now() + kCheckpointEvery;
  while (!stop.stop_requested()) {
    std::string trouble;
    bool is_log_empty = false;
    try {
      if (backlog_ > 0) ids_.reserve_ahead();
      commit_waiting();
    } catch (const std::exception& error) {
      trouble = error.what();
    }
    if (Clock::now() >= checkpoint_at) {
      const std::scoped_lock lock(database_mutex_);
      is_log_empty = database_ && database_->try_checkpoint();
      checkpoint_at = Clock::now() + kCheckpointEvery;
    }
    ++progress_;
    note_trouble(trouble);

    std::unique_lock lock(waiting_mutex_);
    arrived_.wait_for(lock, stop, trouble.empty() ? kPause : kPauseAfterFailure, [] { return false; });
    is_asleep_ = backlog_ == 0 && trouble.empty();
    const auto is_woken = [&] { return !is_asleep_; };
    if (is_log_empty) {
      arrived_.wait(lock, stop, is_woken);
      checkpoint_at = Clock::now() + kCheckpointEvery;
    } else {
      arrived_.wait_until(lock, stop, checkpoint_at, is_woken);
    }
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
  if (!database_) open_or_replace();
  if (uncommitted_.empty()) return;
  try {
    commit_uncommitted();
  } catch (const Damage& damage) {
    damage_ = damage;
    open_or_replace();
    commit_uncommitted();
  }
}

void History::commit_uncommitted() {
  std::int64_t written = 0;
  try {
    database_->run("BEGIN IMMEDIATE");
    for (const HistoryRow& row : uncommitted_) insert(row);
    database_->run("UPDATE ids SET first_unreserved = ?", {ids_.end()});
    written = database_->integer("UPDATE tally SET jobs = jobs + ? RETURNING jobs", {count_jobs(uncommitted_)});
    database_->run("COMMIT");
  } catch (const Error&) {
    database_->roll_back();
    // The numbers that this transaction gave out went with it.
    words_.clear();
    problems_.clear();
    throw;
  }
  watermark_.set(written);
  backlog_ -= std::exchange(uncommitted_, {}).size();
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
      {result.id, row.uid, row.submitted_at.us, if_done(result.device_us), if_done(result.batch_size),
       problem_id(result.key, row.problem), word_id(result.name), word_id(std::string(name_of(result.state))),
       word_id(result.device), word_id(result.choice), if_done(word_id(std::string(name_of(result.source)))),
       word_id(failure ? std::string(name_of(failure->code)) : ""), unless_empty(failure ? failure->message : ""),
       row.count});
}

bool History::prune(std::int64_t most_rows, std::int64_t oldest_us) {
  constexpr std::int64_t kRowsAtATime = 10'000;
  // If this step fails, the next one counts again.
  std::optional<std::int64_t> excess = std::exchange(excess_rows_, std::nullopt);
  if (!excess) read([&](Sqlite& database) { excess = database.integer("SELECT count(*) FROM runs") - most_rows; });
  const std::int64_t excess_rows = excess.value_or(0);
  const bool is_too_long = excess_rows > 0;
  if (!is_too_long && oldest_us <= 0 && !has_pruned_) return false;
  std::unique_lock lock(database_mutex_);
  if (!database_) return false;
  database_->run("DELETE FROM runs WHERE id IN (SELECT id FROM runs ORDER BY id LIMIT ?) AND submitted_us < ?",
                 {is_too_long ? std::min(excess_rows, kRowsAtATime) : kRowsAtATime,
                  is_too_long ? std::numeric_limits<std::int64_t>::max() : oldest_us});
  if (const std::int64_t deleted = database_->integer("SELECT changes()"); deleted > 0) {
    has_pruned_ = true;
    database_->script("PRAGMA incremental_vacuum");
    excess_rows_ = excess_rows - deleted;
    return true;
  }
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
    json::array unused;
    read([&, query = query](Sqlite& database) { unused = database.run(query); });
    for (const auto* row = unused.cbegin(); row != unused.cend();) {
      const std::scoped_lock deleting(database_mutex_);
      if (!database_) break;
      json::array numbers;
      for (; row != unused.cend() && numbers.size() < kAtATime; ++row) {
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
