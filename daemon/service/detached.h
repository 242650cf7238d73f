// The jobs that no client waits for: spooled before they are acknowledged, and run until they have a result on disk.
#pragma once

#include <set>

#include "daemon/service/jobs.h"
#include "store/spool/spool.h"

namespace fkq {

/// A job has no effect but its result file, which appears once. So it may run again after any fault.
class Detached {
 public:
  /// Takes up what the spool holds. Nothing runs before `start`.
  Detached(Host& host, Jobs& jobs);

  void start();
  /// Starts no more jobs. Those that are cancelled from now on stay in the spool, for the next daemon.
  void close() { is_open_ = false; }

  /// Answers once the job and its inputs are on disk. `note` comes back with the result.
  void submit(const Request& request, const json::value& job, const json::value& note);
  /// Answers with the result and a descriptor of its tensors. These two fail with `Code::not_found`.
  void wait(std::uint32_t uid, std::int64_t id, const Reply& reply);
  void discard(std::uint32_t uid, std::int64_t id);
  /// For a job that has no ticket yet. Returns whether there was one.
  bool cancel(std::uint32_t uid, std::int64_t id);
  /// Calls back for each job that has no ticket, with what it waits for.
  void list_waiting(const std::function<void(const HistoryRow&, std::string_view)>& visit) const;
  /// The user's first `most` results after an id, which `spool()` can open.
  [[nodiscard]] std::vector<Spool::Label> kept_results(std::uint32_t uid, std::int64_t after_id,
                                                       std::size_t most) const;
  [[nodiscard]] const Spool& spool() const { return spool_; }
  /// Why jobs wait for the spool. Empty if none does.
  [[nodiscard]] std::string trouble() const { return stuck_.empty() ? "" : trouble_; }
  void remove_expired();
  /// Begins to read the kept results through, so that damage is found before somebody needs them.
  void check_results();

  /// Jobs without a result, and those of them that are on their way to one.
  [[nodiscard]] std::size_t unfinished() const { return unfinished_; }
  [[nodiscard]] bool is_busy() const;

 private:
  struct Entry {
    Spool::Label label;
    Claim space;
    /// As far as it is known.
    HistoryRow row;
    std::int64_t priority = 0;
    /// Seconds since 1970, once the result is on disk.
    std::optional<std::int64_t> finished_at;
    std::vector<Reply> waiters;
    std::unique_ptr<Timer> retry;
    int retries = 0;
    /// Its file has lain on the disk since an earlier daemon wrote it.
    bool needs_verifying = false;
    bool has_lost_result = false;
  };
  struct Queue {
    /// By minus priority, then by id.
    std::set<std::pair<std::int64_t, std::int64_t>> waiting;
    int active = 0;
  };
  /// What a run has made, for `settle`.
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

  void take_up(const Spool::Found& found, bool has_result);
  void enqueue(Entry& entry);
  void advance(std::uint32_t uid);
  void run(Entry& entry);
  void verify(const Spool::Label& label, Spool::Kind kind, std::function<void(const Verified&)> then);
  void verify_and_run(Entry& entry);
  void verify_result(const Spool::Label& label, std::function<void(const Verified&)> then);
  void check_results_after(std::int64_t id);
  void report_damage(const Entry& entry, Spool::Kind kind, std::string_view loss);
  void replace_damaged_result(Entry& entry, const std::optional<Failure>& failure);
  void fail_as_damaged(Entry& entry, const Failure& failure);
  void leave_for_other_gpus(Entry& entry, const std::string& gpus);
  void on_ran(Entry& entry, const Outcome& outcome);
  void settle(Entry& entry, Outcome outcome);
  void retry_later(Entry& entry, const Failure& failure, Callback action);
  void deliver(const Entry& entry, const Reply& reply);
  Entry& own_entry(std::uint32_t uid, std::int64_t id);

  Host& host_;
  Jobs& jobs_;
  Spool spool_;
  Quota quota_{"bytes of detached jobs and their results", "quotas.spool_bytes; `fkq wait --remove` frees them"};
  std::map<std::int64_t, Entry> entries_;
  std::map<std::uint32_t, Queue> queues_;
  /// The jobs that wait for the disk.
  std::set<std::int64_t> stuck_;
  /// The jobs of an earlier daemon whose callers were given other GPUs than this one, each with that in words.
  std::map<std::int64_t, Failure> left_;
  std::string trouble_;
  std::size_t unfinished_ = 0;
  bool is_open_ = false;
  bool is_checking_ = false;
};

}  // namespace fkq
