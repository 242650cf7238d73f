#include "daemon/tuning/search_backlog.h"

#include <algorithm>

namespace fkq {

void SearchBacklog::add(const std::string& bytes, const Job& job, double device_us) {
  auto found = entries_.find(bytes);
  if (found == entries_.end()) found = entries_.emplace(bytes, Entry{job.work.problem, job.line}).first;
  found->second.device_us += device_us * job.calls;
  found->second.calls += job.calls;
  if (entries_.size() > kCapacity) {
    entries_.erase(std::ranges::min_element(entries_, {}, [](const auto& entry) { return entry.second.device_us; }));
  }
}

double SearchBacklog::allowance(Time now) const {
  return std::min(kAllowance, allowance_ + std::chrono::duration<double>(now - allowance_at_) / kRefill);
}

SearchBacklog::Entries::const_iterator SearchBacklog::next(Time now) const {
  const bool takes_singles = allowance(now) >= 1;
  auto best = entries_.end();
  for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
    const bool is_eligible = takes_singles || entry->second.calls > 1;
    if (is_eligible && (best == entries_.end() || entry->second.device_us > best->second.device_us)) best = entry;
  }
  return best;
}

std::optional<SearchBacklog::Entry> SearchBacklog::take(Time now) {
  const auto best = next(now);
  if (best == entries_.end()) return std::nullopt;
  Entry entry = std::move(entries_.extract(best).mapped());
  allowance_ = allowance(now) - (entry.calls > 1 ? 0 : 1);
  allowance_at_ = now;
  return entry;
}

}  // namespace fkq
