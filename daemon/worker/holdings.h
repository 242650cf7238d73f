// All that a serving worker keeps between batches, by the numbers that fkqd gave it.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>

#include "daemon/protocol/worker_messages.h"
#include "daemon/worker/block_pool.h"
#include "kernels/runtime/built_plan.h"
#include "store/file/file.h"

namespace fkq {

struct HeldProgram {
  Define definition;
  std::vector<OutputPart> parts;
  /// Guards the building of `plan`.
  std::mutex mutex;
  std::optional<BuiltPlan> plan;
  std::atomic<bool> has_run = false;
};

/// Thread-safe. Asking for a number that it does not hold fails with `Code::lost_input`.
class Holdings {
 public:
  explicit Holdings(Device& device) : blocks_(device) {}

  void define(Define definition);
  void share(Id region, File file);
  void hold(Id value, Block memory);
  void release(std::span<const Id> ids);

  std::shared_ptr<HeldProgram> program(Id id);
  Block value(Id id);
  /// The start of a client's shared memory, which is mapped and pinned at its first use.
  std::shared_ptr<std::byte> region(Id id, Stream& stream);

  /// What `make` gives, kept with the value `owner` under `key`: a weight converted, rearranged or joined to others.
  /// `make` must have waited for its work.
  Block derived(Id owner, const std::vector<Id>& key, const std::function<Block()>& make);
  /// Frees all that can be made again.
  void make_room();

  BlockPool& blocks() { return blocks_; }

 private:
  struct Value {
    Block memory;
    /// The one used last goes first.
    std::vector<std::pair<std::vector<Id>, Block>> derived;
  };
  struct Region {
    File file;
    std::mutex mutex;
    std::shared_ptr<std::byte> start;
    std::shared_ptr<void> pin;
  };

  BlockPool blocks_;
  std::mutex mutex_;
  boost::unordered_flat_map<Id, Value> values_;
  boost::unordered_flat_map<Id, std::shared_ptr<HeldProgram>> programs_;
  boost::unordered_flat_map<Id, std::shared_ptr<Region>> regions_;
};

}  // namespace fkq
