// What ran, in SQLite.
#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>

#include "kernels/plan/result.h"
#include "kernels/problem/lru_cache.h"
#include "store/sqlite.h"

namespace fkq {

struct HistoryRow {
  Result result;
  /// The problem in words.
  std::string problem;
  std::uint32_t uid = 0;
  /// Microseconds since 1970.
  std::int64_t submitted_at = 0;
};

/// A thread of its own commits whatever rows are waiting, together. Rows that cannot be written are kept and tried
/// again. The schema stands in history.cc. Thread-safe. Failures are `Code::store_fault`.
class History {
 public:
  static constexpr int kFormat = 1;

  /// Fails, touching nothing, if the file is of a newer format.
  static void require_readable(const std::filesystem::path& path);

  explicit History(const std::filesystem::path& path);
  /// Commits what is waiting.
  ~History();

  /// Never the same twice, even across crashes.
  std::int64_t next_id();
  void add(HistoryRow row);
  /// The last `count` rows of the view `jobs`, oldest first: one user's, or everyone's.
  json::array latest(std::int64_t count, std::optional<std::uint32_t> uid);

 private:
  void write_until_stopped(const std::stop_token& stop);
  void commit_waiting();
  void insert(const HistoryRow& row);
  json::value word_id(const std::string& text);
  json::value problem_id(const std::string& key, const std::string& description);
  void reserve_ids(std::int64_t end);

  /// Guards the database and the members up to `waiting_mutex_`, which is taken after it.
  std::mutex database_mutex_;
  Sqlite database_;
  std::optional<LruCache<std::int64_t>> words_;
  std::optional<LruCache<std::int64_t>> problems_;
  std::vector<HistoryRow> uncommitted_;

  std::mutex waiting_mutex_;
  std::condition_variable_any arrived_;
  std::vector<HistoryRow> waiting_;

  std::mutex id_mutex_;
  std::int64_t next_id_ = 0;
  std::int64_t reserved_end_ = 0;

  std::jthread writer_;
};

}  // namespace fkq
