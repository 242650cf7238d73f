#include "daemon/tuning/wish_list.h"

#include <algorithm>

namespace fkq {

void WishList::add(const std::string& bytes, const Job& job, double device_us) {
  auto found = wishes_.find(bytes);
  if (found == wishes_.end()) found = wishes_.emplace(bytes, Wish{job.work.problem, job.line}).first;
  found->second.device_us += device_us * job.calls;
  found->second.calls += job.calls;
  if (wishes_.size() > kCapacity) {
    wishes_.erase(std::ranges::min_element(wishes_, {}, [](const auto& entry) { return entry.second.device_us; }));
  }
}

double WishList::allowance(Time now) const {
  return std::min(kAllowance, allowance_ + std::chrono::duration<double>(now - allowance_at_) / kRefill);
}

WishList::Wishes::const_iterator WishList::next(Time now) const {
  const bool takes_singles = allowance(now) >= 1;
  auto best = wishes_.end();
  for (auto entry = wishes_.begin(); entry != wishes_.end(); ++entry) {
    const bool is_eligible = takes_singles || entry->second.calls > 1;
    if (is_eligible && (best == wishes_.end() || entry->second.device_us > best->second.device_us)) best = entry;
  }
  return best;
}

std::optional<WishList::Wish> WishList::take(Time now) {
  const auto best = next(now);
  if (best == wishes_.end()) return std::nullopt;
  Wish wish = std::move(wishes_.extract(best).mapped());
  allowance_ = allowance(now) - (wish.calls > 1 ? 0 : 1);
  allowance_at_ = now;
  return wish;
}

}  // namespace fkq
