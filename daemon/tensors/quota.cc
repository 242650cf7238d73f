#include "daemon/tensors/quota.h"

#include "kernels/base/error.h"

namespace fkq {

const LocalPtr<Usage>& Quota::counter(std::uint32_t uid) {
  auto& used = used_[uid];
  if (!used) used = make_local<Usage>();
  return used;
}

void Quota::require_room(std::uint32_t uid, std::int64_t amount, std::int64_t limit) {
  if (const std::int64_t held = used(uid); amount > 0 && amount > limit - held) {
    fail(Code::over_limit, "you have {} {} and this needs {} more, but your quota is {} ({})", held, what_, amount,
         limit, setting_);
  }
}

Claim Quota::claim(std::uint32_t uid, std::int64_t amount, std::int64_t limit) {
  require_room(uid, amount, limit);
  return charge(uid, amount);
}

}  // namespace fkq
