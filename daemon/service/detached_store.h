// The files of detached jobs: their quota, damage to them, and the results, which stay until they are removed.
#pragma once

#include "daemon/service/connection.h"
#include "daemon/service/host.h"
#include "store/spool/spool.h"

namespace fkq {

/// A file's description holds its job's row, as far as that is known.
void describe_row(const HistoryRow& row, json::object& description);
HistoryRow row_in(const json::value& description, std::uint32_t uid);

class DetachedStore {
 public:
  using Kind = Spool::Kind;
  /// What a run has made.
  struct Outcome {
    File draft;
    std::int64_t bytes = 0;
    json::object description;
  };
  /// A file that has been read through, or why that failed.
  struct Verified {
    Spool::Opened opened;
    std::optional<Failure> failure;
    bool is_damaged = false;
  };

  explicit DetachedStore(Host& host) : host_(host), spool_(host.state.path() / "spool") {}

  /// Takes up the results that an earlier daemon left, and returns the jobs that have none.
  std::vector<Spool::Found> recover();
  [[nodiscard]] const Spool& spool() const { return spool_; }
  /// Room for one file. Only `claim` fails beyond the user's quota.
  Claim claim(std::uint32_t uid, std::int64_t bytes) {
    return quota_.claim(uid, bytes + kFileBytes, host_.config.spool_bytes);
  }
  Claim charge(std::uint32_t uid, std::int64_t bytes) { return quota_.charge(uid, bytes + kFileBytes); }
  /// Reads a file through, off the event loop.
  void verify(const Spool::Label& label, Kind kind, std::function<void(const Verified&)> then);
  /// Moves the file aside. `loss` completes "Detached job 7".
  void report_damage(const Spool::Label& label, Kind kind, std::string_view loss);

  /// Puts the result in the place of its job. `then` gets a failure only if there is no result on disk.
  void keep_result(const Spool::Label& label, const HistoryRow& row, Outcome outcome, BackgroundThread::Done then);
  /// Answers with the result and a descriptor of its tensors. These two fail with `Code::not_found`.
  void deliver(std::uint32_t uid, std::int64_t id, const Reply& reply);
  void discard(std::uint32_t uid, std::int64_t id);
  /// The user's first `most` results after an id.
  [[nodiscard]] std::vector<Spool::Label> results(std::uint32_t uid, std::int64_t after_id, std::size_t most) const;
  void remove_expired();
  /// Begins to read the results through, so that damage is found before somebody needs them.
  void check_results();

 private:
  /// What a file takes beside its bytes.
  static constexpr std::int64_t kFileBytes = 8192;

  struct Kept {
    Spool::Label label;
    Claim space;
    /// Seconds since 1970.
    std::int64_t finished_at = 0;
    bool was_replaced = false;
  };

  static void record_result(const Spool& spool, History& history, const Spool::Label& label);
  [[nodiscard]] Spool::Label own_result(std::uint32_t uid, std::int64_t id) const;
  void verify_result(const Spool::Label& label, std::function<void(const Verified&)> then);
  void replace_damaged(Kept& kept, const std::optional<Failure>& failure);
  void check_results_after(std::int64_t id);

  Host& host_;
  Spool spool_;
  Quota quota_{"bytes of detached jobs and their results", "quotas.spool_bytes; `fkq wait --remove` frees them"};
  std::map<std::int64_t, Kept> results_;
  bool is_checking_ = false;
};

}  // namespace fkq
