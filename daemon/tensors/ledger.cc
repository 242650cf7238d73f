#include "daemon/tensors/ledger.h"

#include <algorithm>

namespace fkq {

Id fresh_id() {
  static Id last = 0;
  return ++last;
}

void Ledger::void_all() {
  ++generation;
  bytes = 0;
  released.clear();
}

Leases::~Leases() {
  for (const Lease& lease : leases_) release(lease);
}

void Leases::release(const Lease& lease) const {
  if (lease.is_void()) return;
  Ledger& ledger = *lease.ledger;
  ledger.bytes -= lease.bytes;
  ledger.released.push_back(id_);
  if (ledger.released.size() == 1 && ledger.on_released) ledger.on_released();
}

const Leases::Lease* Leases::find(const Ledger& ledger) const {
  for (const Lease& lease : leases_) {
    if (lease.ledger.get() == &ledger && !lease.is_void()) return &lease;
  }
  return nullptr;
}

void Leases::add(const LocalPtr<Ledger>& ledger, std::int64_t bytes) {
  drop(*ledger);
  leases_.push_back({ledger, ledger->generation, bytes});
  ledger->bytes += bytes;
}

void Leases::drop(const Ledger& ledger) {
  const auto lease = std::ranges::find(leases_, &ledger, [](const Lease& one) { return one.ledger.get(); });
  if (lease == leases_.end()) return;
  release(*lease);
  leases_.erase(lease);
}

void Leases::settle(const Ledger& ledger) {
  for (Lease& lease : leases_) lease.is_settled = lease.is_settled || lease.ledger.get() == &ledger;
}

bool Leases::is_settled(const Ledger& ledger) const {
  const Lease* const lease = find(ledger);
  return lease != nullptr && lease->is_settled;
}

std::vector<Scheduler*> Leases::devices() const {
  std::vector<Scheduler*> devices;
  for (const Lease& lease : leases_) {
    if (lease.is_settled && !lease.is_void()) devices.push_back(lease.ledger->device);
  }
  return devices;
}

}  // namespace fkq
