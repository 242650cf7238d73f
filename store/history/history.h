// What ran, in SQLite.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <set>
#include <thread>

#include "kernels/base/lru_cache.h"
#include "kernels/plan/result.h"
#include "store/durable/timestamp.h"
#include "store/history/job_ids.h"
#include "store/history/schema.h"

namespace fkq {

struct HistoryRow {
  Result result;
  /// The problem in words.
  std::string problem;
  std::uint32_t uid = 0;
  Timestamp submitted_at;
  /// It stands for this many like jobs, from the result's id on: up to `kLongestRun`.
  std::int64_t count = 1;
};

/// A thread of its own commits whatever rows are waiting, together. Rows that cannot be written are kept and tried
/// again, also if the file cannot even be opened. A damaged file is moved aside, and a new one made of the rows that
/// can be read. Thread-safe. Failures are `Code::store_fault`.
class History {
 public:
  /// Fails only if the file has a newer format.
  explicit History(const std::filesystem::path& path, ReportDamage report = log_damage);
  /// Commits what is waiting. If that fails, the next daemon reports the loss.
  ~History();

  /// See `JobIds`.
  std::int64_t next_id() { return ids_.next(); }
  void skip_to(std::int64_t id) { ids_.skip_to(id); }
  /// A row replaces an earlier one with its id.
  void add(HistoryRow row);
  /// Returns once all that was added is on disk.
  void commit_waiting();
  /// How many rows are not on disk yet.
  [[nodiscard]] std::size_t backlog() const { return backlog_; }
  /// Why the last commit failed. Empty if it did not.
  [[nodiscard]] std::string trouble() const;

  /// Rises with every commit that ends, well or not, and while a damaged file is being read.
  [[nodiscard]] std::uint64_t progress() const { return progress_; }

  /// Gives `query` a connection of its own, so that it holds up no commit. If it meets damage, it runs again on the
  /// mended file.
  void read(const std::function<void(Sqlite&)>& query);
  /// Reads every page, so that damage is found. It may take long, and ends early once `stop` is requested.
  void scrub(const std::stop_token& stop);

  /// Deletes some of the oldest rows, if there are more than `most_rows` or they were submitted before `oldest_us`.
  /// Returns whether more may be due.
  bool prune(std::int64_t most_rows, std::int64_t oldest_us);

 private:
  void continue_ids();
  void open();
  void open_or_replace();
  void replace_damaged(const Damage& damage);
  void read_once(const std::function<void(Sqlite&)>& query);
  void write_until_stopped(const std::stop_token& stop);
  void note_trouble(const std::string& trouble);
  void commit_uncommitted();
  void delete_unused();
  std::int64_t note_use(std::int64_t number);
  void insert(const HistoryRow& row);
  json::value word_id(const std::string& text);
  json::value problem_id(const std::string& key, const std::string& description);

  std::filesystem::path path_;
  ReportDamage report_;
  JobIds ids_;

  /// Guards the database and the members up to `waiting_mutex_`, which is taken after it.
  std::mutex database_mutex_;
  /// Empty while the file cannot be opened.
  std::optional<Sqlite> database_;
  Watermark watermark_;
  /// What is wrong with the file, until it is replaced.
  std::optional<Damage> damage_;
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
  std::atomic<std::uint64_t> progress_ = 0;
  std::atomic<int> replacements_ = 0;

  std::jthread writer_;
};

}  // namespace fkq
