// What ran, in SQLite.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <set>
#include <thread>

#include "kernels/plan/result.h"
#include "kernels/problem/lru_cache.h"
#include "store/history_schema.h"

namespace fkq {

struct HistoryRow {
  Result result;
  /// The problem in words.
  std::string problem;
  std::uint32_t uid = 0;
  /// Microseconds since 1970.
  std::int64_t submitted_at = 0;
  /// It stands for this many like jobs, from the result's id on: up to `kLongestRun`.
  std::int64_t count = 1;
};

/// A thread of its own commits whatever rows are waiting, together. Rows that cannot be written are kept and tried
/// again. A damaged file is moved aside, and a new one begun. Thread-safe. Failures are `Code::store_fault`.
class History {
 public:
  explicit History(const std::filesystem::path& path);
  /// Commits what is waiting.
  ~History();

  /// Never the same twice, even across crashes. For one thread at a time.
  std::int64_t next_id();
  /// Gives out no id below `id` from now on.
  void skip_to(std::int64_t id);
  /// A row replaces an earlier one with its id.
  void add(HistoryRow row);
  /// Returns once all that was added is on disk.
  void commit_waiting();
  /// How many rows are not on disk yet.
  [[nodiscard]] std::size_t backlog() const { return backlog_; }
  /// Why the last commit failed. Empty if it did not.
  [[nodiscard]] std::string trouble() const;

  /// How many commits have ended, well or not.
  [[nodiscard]] std::uint64_t attempts() const { return attempts_; }

  /// Deletes some of the oldest rows, if there are more than `most_rows` or they were submitted before `oldest_us`.
  /// Returns whether more may be due.
  bool prune(std::int64_t most_rows, std::int64_t oldest_us);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  void write_until_stopped(const std::stop_token& stop);
  void commit_uncommitted();
  void delete_unused();
  std::int64_t note_use(std::int64_t number);
  void insert(const HistoryRow& row);
  json::value word_id(const std::string& text);
  json::value problem_id(const std::string& key, const std::string& description);
  [[nodiscard]] std::int64_t ids_to_reserve() const;
  void reserve_ids(std::int64_t end);

  std::filesystem::path path_;

  /// Guards the database and the members up to `waiting_mutex_`, which is taken after it.
  std::mutex database_mutex_;
  std::optional<Sqlite> database_;
  LruCache<std::int64_t> words_;
  LruCache<std::int64_t> problems_;
  std::vector<HistoryRow> uncommitted_;
  /// For `prune`: how many rows are too many, and whether it has deleted any.
  std::optional<std::int64_t> excess_rows_;
  bool has_pruned_ = false;
  /// While unused words and problems are being looked for: the numbers that new rows have used meanwhile.
  std::optional<std::set<std::int64_t>> used_meanwhile_;

  mutable std::mutex waiting_mutex_;
  std::condition_variable_any arrived_;
  std::vector<HistoryRow> waiting_;
  std::string trouble_;
  /// The writer waits for rows, and not for a timer.
  bool is_asleep_ = false;

  std::atomic<std::size_t> backlog_ = 0;
  std::atomic<std::uint64_t> attempts_ = 0;
  std::atomic<std::int64_t> first_id_;
  std::atomic<std::int64_t> next_id_;
  std::atomic<std::int64_t> reserved_end_;

  std::jthread writer_;
};

}  // namespace fkq
