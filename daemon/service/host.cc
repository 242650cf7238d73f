#include "daemon/service/host.h"

#include <unistd.h>

namespace fkq {

Host::Host(EventLoop& its_loop, const Config& its_config, StateFolder& its_state, DevicePool& its_pool)
    : loop(its_loop), config(its_config), state(its_state), pool(its_pool), journal(loop, state.history()) {}

Tensors::Limits Host::resident_limits() const {
  std::int64_t capacity = 0;
  for (const DeviceService& device : pool.devices()) capacity += device.context().capacity();
  return {config.resident_bytes.value_or(capacity / 2), config.resident_tensors};
}

Claim Host::claim_descriptors(std::uint32_t uid, std::size_t count) {
  static const std::int64_t kShare = sysconf(_SC_OPEN_MAX) / 4;
  return descriptors.claim(uid, static_cast<std::int64_t>(count), kShare);
}

Claim Host::claim_queue(std::uint32_t uid, std::size_t line_bytes) {
  return queued.claim(uid, 1 + static_cast<std::int64_t>(line_bytes / 1024), config.queued_jobs);
}

}  // namespace fkq
