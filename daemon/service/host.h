// What every part of the service works with.
#pragma once

#include "daemon/devices/device_pool.h"
#include "daemon/io/background_thread.h"
#include "daemon/service/journal.h"
#include "daemon/service/state_folder.h"

namespace fkq {

struct Host {
  [[nodiscard]] Tensors::Limits resident_limits() const;
  /// For descriptors that stay until their user removes them. Fails with `Code::over_limit` beyond the user's share,
  /// which is a quarter of what the process may open.
  Claim claim_descriptors(std::uint32_t uid, std::size_t count);
  /// For descriptors that a request holds until it is answered. `has_spare_descriptors` is what bounds them.
  Claim borrow_descriptors(std::uint32_t uid, std::size_t count);
  /// False while the user's share is used up and an answer will free some of it.
  bool has_spare_descriptors(std::uint32_t uid);
  /// A place in the queues. A long line counts as several jobs, for the memory that it takes.
  Claim claim_queue(std::uint32_t uid, std::size_t line_bytes);
  /// Each user has a thread, so that one's slow file holds up no other.
  BackgroundThread& thread_of(std::uint32_t uid) { return threads.try_emplace(uid, loop).first->second; }

  EventLoop& loop;
  const Config& config;
  StateFolder& state;
  DevicePool& pool;
  std::uint64_t reloads = 0;
  Tensors tensors;
  Journal journal{loop, state.history()};
  Quota connections{"connections", "quotas.connections"};
  Quota descriptors{"descriptors in the daemon", "a quarter of its limit on open files"};
  Quota borrowed_descriptors{"descriptors of open requests", ""};
  Quota queued{"jobs that are queued or prepared", "quotas.queued_jobs"};
  Quota shared{"bytes of shared memory", "quotas.shared_bytes"};
  std::map<std::uint32_t, BackgroundThread> threads;
};

}  // namespace fkq
