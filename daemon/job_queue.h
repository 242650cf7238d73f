// The jobs that wait for one device, and which go next. Needs no device.
#pragma once

#include <map>
#include <vector>

#include "daemon/ticket.h"

namespace fkq {

/// Users take turns. Among one user's jobs, a higher priority goes first, then the older job.
class JobQueue {
 public:
  void push(TicketPtr ticket);

  /// What is already waiting, up to `room` jobs and as many descriptors as one message carries. A job that runs alone
  /// is a batch of its own, and holds up the others until `device_is_empty`.
  std::vector<TicketPtr> take_batch(std::size_t room, bool device_is_empty);

  [[nodiscard]] std::size_t size() const { return size_; }

 private:
  /// By minus priority, then by id.
  using UserJobs = std::map<std::pair<std::int64_t, std::int64_t>, TicketPtr>;

  std::map<std::uint32_t, UserJobs> users_;
  std::uint32_t last_user_ = 0;
  std::size_t size_ = 0;
};

}  // namespace fkq
