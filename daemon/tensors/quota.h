// Limits on what each user may hold at a time.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "daemon/tensors/local_ptr.h"
#include "kernels/base/error.h"

namespace fkq {

struct Usage : LocallyShared<Usage> {
  std::int64_t total = 0;
};

/// An amount that counts against a user until the claim ends. It may outlive its quota.
class Claim {
 public:
  Claim() = default;
  Claim(LocalPtr<Usage> used, std::int64_t amount) : used_(std::move(used)), amount_(amount) {
    used_->total += amount_;
  }
  Claim(Claim&&) = default;
  Claim& operator=(Claim other) noexcept {
    std::swap(used_, other.used_);
    std::swap(amount_, other.amount_);
    return *this;
  }
  ~Claim() {
    if (used_) used_->total -= amount_;
  }

 private:
  LocalPtr<Usage> used_;
  std::int64_t amount_ = 0;
};

class Quota {
 public:
  /// `what` is plural, such as "connections". `setting` says where the limit comes from.
  Quota(std::string what, std::string setting) : what_(std::move(what)), setting_(std::move(setting)) {}

  /// Fails with `Code::over_limit` if the user would then hold more than `limit`.
  void require_room(std::uint32_t uid, std::int64_t amount, std::int64_t limit) {
    if (const std::int64_t held = used(uid); amount > 0 && amount > limit - held) {
      fail(Code::over_limit, "you have {} {} and this needs {} more, but your quota is {} ({})", held, what_, amount,
           limit, setting_);
    }
  }
  /// Whatever the limit.
  Claim charge(std::uint32_t uid, std::int64_t amount) { return {counter(uid), amount}; }
  Claim claim(std::uint32_t uid, std::int64_t amount, std::int64_t limit) {
    require_room(uid, amount, limit);
    return charge(uid, amount);
  }
  std::int64_t used(std::uint32_t uid) { return counter(uid)->total; }

 private:
  const LocalPtr<Usage>& counter(std::uint32_t uid) {
    auto& used = used_[uid];
    if (!used) used = make_local<Usage>();
    return used;
  }

  std::string what_;
  std::string setting_;
  std::map<std::uint32_t, LocalPtr<Usage>> used_;
};

}  // namespace fkq
