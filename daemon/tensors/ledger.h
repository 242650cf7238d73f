// The daemon's account of what a serving worker holds, so that nothing there outlives its last user here.
#pragma once

#include <functional>

#include <boost/container/small_vector.hpp>

#include "daemon/protocol/worker_messages.h"
#include "daemon/tensors/local_ptr.h"

namespace fkq {

class Scheduler;

Id fresh_id();

struct Ledger : LocallyShared<Ledger> {
  Scheduler* device = nullptr;
  /// Rises when the worker ends, which voids every lease.
  std::uint64_t generation = 0;
  /// Of the resident values.
  std::int64_t bytes = 0;
  /// What the worker has yet to be told to let go.
  std::vector<Id> released;
  std::function<void()> on_released;

  void void_all();
};

/// The workers that hold one program, value or region. They are told when it ends.
class Leases {
 public:
  Leases() = default;
  Leases(const Leases&) = delete;
  Leases& operator=(const Leases&) = delete;
  ~Leases();

  [[nodiscard]] Id id() const { return id_; }
  /// Not `is_settled` to begin with.
  void add(const LocalPtr<Ledger>& ledger, std::int64_t bytes = 0);
  void drop(const Ledger& ledger);
  /// The worker has it ready for use: a value is complete, a plan built, a region pinned.
  void settle(const Ledger& ledger);

  [[nodiscard]] bool has(const Ledger& ledger) const { return find(ledger) != nullptr; }
  [[nodiscard]] bool is_settled(const Ledger& ledger) const;
  /// The devices on which it is settled.
  [[nodiscard]] std::vector<Scheduler*> devices() const;

 private:
  struct Lease {
    LocalPtr<Ledger> ledger;
    std::uint64_t generation = 0;
    std::int64_t bytes = 0;
    bool is_settled = false;

    [[nodiscard]] bool is_void() const { return generation != ledger->generation; }
  };

  [[nodiscard]] const Lease* find(const Ledger& ledger) const;
  void release(const Lease& lease) const;

  Id id_ = fresh_id();
  boost::container::small_vector<Lease, 1> leases_;
};

}  // namespace fkq
