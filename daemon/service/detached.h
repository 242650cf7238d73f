// The jobs that no client waits for: spooled before they are acknowledged, and run until they have a result on disk.
#pragma once

#include <set>

#include "daemon/service/detached_store.h"
#include "daemon/service/jobs.h"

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
  /// Like `DetachedStore::deliver` and `discard`, for a job that may have no result yet.
  void wait(std::uint32_t uid, std::int64_t id, const Reply& reply);
  void discard(std::uint32_t uid, std::int64_t id);
  /// For a job that has no ticket yet. Returns whether there was one.
  bool cancel(std::uint32_t uid, std::int64_t id);
  /// Calls back for each job that has no ticket, with what it waits for.
  void list_waiting(const std::function<void(const HistoryRow&, std::string_view)>& visit) const;
  DetachedStore& store() { return store_; }
  /// Why jobs wait for the spool. Empty if none does.
  [[nodiscard]] std::string trouble() const { return stuck_.empty() ? "" : trouble_; }

  /// Jobs without a result, and those of them that are on their way to one.
  [[nodiscard]] std::size_t unfinished() const { return entries_.size() - left_.size(); }
  [[nodiscard]] bool is_busy() const;

 private:
  using Outcome = DetachedStore::Outcome;
  struct Entry {
    Spool::Label label;
    Claim space;
    /// As far as it is known.
    HistoryRow row;
    std::int64_t priority = 0;
    BarredDevices barred_devices;
    std::vector<Reply> waiters;
    std::unique_ptr<Timer> retry;
    int retries = 0;
    /// Its file has lain on the disk since an earlier daemon wrote it.
    bool needs_verifying = false;
  };
  struct Queue {
    /// By minus priority, then by id.
    std::set<std::pair<std::int64_t, std::int64_t>> waiting;
    int active = 0;
  };

  void take_up(const Spool::Found& found);
  void enqueue(Entry& entry);
  void advance(std::uint32_t uid);
  void run(Entry& entry);
  void verify_and_run(Entry& entry);
  void fail_as_damaged(Entry& entry, const Failure& failure);
  void leave_for_other_gpus(Entry& entry, const std::string& gpus);
  void on_ran(Entry& entry, const Outcome& outcome);
  void settle(Entry& entry, Outcome outcome);
  void retry_later(Entry& entry, const Failure& failure, Callback action);
  /// Null unless the user has such a job, and it has no result.
  Entry* find(std::uint32_t uid, std::int64_t id);

  Host& host_;
  Jobs& jobs_;
  DetachedStore store_;
  const Spool& spool_;
  std::map<std::int64_t, Entry> entries_;
  std::map<std::uint32_t, Queue> queues_;
  /// The jobs that wait for the disk.
  std::set<std::int64_t> stuck_;
  /// The jobs of an earlier daemon whose callers were given other GPUs than this one, each with that in words.
  std::map<std::int64_t, Failure> left_;
  std::string trouble_;
  bool is_open_ = false;
};

}  // namespace fkq
