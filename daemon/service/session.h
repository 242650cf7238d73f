// What the daemon remembers of one connection.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>

#include "daemon/devices/device_pool.h"
#include "daemon/jobs/bound_job.h"

namespace fkq {

/// Who is at the other end, as the kernel says.
struct Peer {
  std::uint32_t uid = 0;
  std::vector<std::uint32_t> groups;

  static Peer of(const File& socket);
  /// Root, or the daemon's own user.
  [[nodiscard]] bool is_owner() const;
  [[nodiscard]] bool is_admin(const std::string& admin_group) const;
};

/// A job's text, and what it meant when it was last submitted.
struct Prepared {
  BoundJob bound;
  /// How often the configuration had been reloaded by then.
  std::uint64_t reloads = 0;
  std::string line;
  Claim claim;
};

struct Session {
  static constexpr std::size_t kRememberedLines = 1024;

  /// Starts fetching what these records' jobs will look at. Their cache misses then overlap, and do not add up.
  void prefetch(std::string_view records) const;

  /// Fails with `Code::denied` if the client was given none of the daemon's GPUs.
  void require_same_gpus() const {
    if (!gpu_objection.empty()) throw Error(Code::denied, gpu_objection);
  }

  Peer peer;
  Claim claim;
  /// The client's `gpu_grant`, if it has stated it.
  std::string gpus;
  BarredDevices barred_devices;
  /// Why it may use none of the daemon's devices. Empty if it may use one.
  std::string gpu_objection;
  /// By the numbers that the client was given.
  boost::unordered_flat_map<std::uint32_t, Prepared> prepared;
  std::map<int, RegionPtr> regions;
  /// The value that each name kept when this connection failed to replace it. Its jobs must not take that for the new
  /// one.
  std::map<std::string, Id> refused_uploads;
  std::uint32_t last_prepared = 0;
  int last_region = 0;
  /// A line that recurs is as good as prepared.
  LruCache<Prepared> lines{kRememberedLines};
};

}  // namespace fkq
