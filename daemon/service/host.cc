#include "daemon/service/host.h"

#include <unistd.h>

namespace fkq {
namespace {

std::int64_t share_of_descriptors() {
  static const std::int64_t kShare = sysconf(_SC_OPEN_MAX) / 4;
  return kShare;
}

}  // namespace

Tensors::Limits Host::resident_limits() const {
  std::int64_t capacity = 0;
  for (const DeviceService& device : pool.devices()) capacity += device.context().capacity();
  return {config.resident_bytes.value_or(capacity / 2), config.resident_tensors};
}

Claim Host::claim_descriptors(std::uint32_t uid, std::size_t count) {
  return descriptors.claim(uid, static_cast<std::int64_t>(count), share_of_descriptors());
}

Claim Host::borrow_descriptors(std::uint32_t uid, std::size_t count) {
  return borrowed_descriptors.charge(uid, static_cast<std::int64_t>(count));
}

bool Host::has_spare_descriptors(std::uint32_t uid) {
  const std::int64_t borrowed = borrowed_descriptors.used(uid);
  return borrowed == 0 || borrowed + descriptors.used(uid) < share_of_descriptors();
}

Claim Host::claim_queue(std::uint32_t uid, std::size_t line_bytes) {
  return queued.claim(uid, 1 + static_cast<std::int64_t>(line_bytes / 1024), config.queued_jobs);
}

}  // namespace fkq
