// Device memory that any stream may use, reused without asking the driver.
#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "kernels/runtime/device.h"

namespace fkq {

/// Whoever enqueues work on a block keeps it until that work has ended.
using Block = std::shared_ptr<std::byte>;

/// Small blocks wait here for the next user of their size. Thread-safe, and it outlives its blocks.
class BlockPool {
 public:
  explicit BlockPool(Device& device) : stream_(device.make_stream()) {}

  /// The lowest free address goes first, so that recurring jobs meet recurring addresses and can be replayed.
  Block take(std::int64_t bytes);
  /// Gives all that is not in use back to the device.
  void clear();

 private:
  void put_back(std::int64_t bytes, std::byte* start);
  void clear_locked();

  std::mutex mutex_;
  std::unique_ptr<Stream> stream_;
  std::map<std::byte*, Buffer> owned_;
  /// By size: heaps, with the lowest address on top.
  std::map<std::int64_t, std::vector<std::byte*>> spare_;
  std::int64_t spare_bytes_ = 0;
};

}  // namespace fkq
