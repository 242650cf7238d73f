// Limits on what each user may hold at a time.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "daemon/tensors/local_ptr.h"

namespace fkq {

/// An amount that counts against a user until the claim ends. It may outlive its quota.
class Claim {
 public:
  Claim() = default;
  Claim(LocalPtr<std::int64_t> used, std::int64_t amount) : used_(std::move(used)), amount_(amount) {
    *used_ += amount_;
  }
  Claim(Claim&&) = default;
  Claim& operator=(Claim other) noexcept {
    std::swap(used_, other.used_);
    std::swap(amount_, other.amount_);
    return *this;
  }
  ~Claim() {
    if (used_) *used_ -= amount_;
  }

 private:
  LocalPtr<std::int64_t> used_;
  std::int64_t amount_ = 0;
};

class Quota {
 public:
  /// `what` is plural, such as "connections". `setting` says where the limit comes from.
  Quota(std::string what, std::string setting) : what_(std::move(what)), setting_(std::move(setting)) {}

  /// Fails with `Code::over_limit` if the user would then hold more than `limit`.
  void require_room(std::uint32_t uid, std::int64_t amount, std::int64_t limit);
  /// Whatever the limit.
  Claim charge(std::uint32_t uid, std::int64_t amount) { return {counter(uid), amount}; }
  Claim claim(std::uint32_t uid, std::int64_t amount, std::int64_t limit);
  std::int64_t used(std::uint32_t uid) { return *counter(uid); }

 private:
  const LocalPtr<std::int64_t>& counter(std::uint32_t uid);

  std::string what_;
  std::string setting_;
  std::map<std::uint32_t, LocalPtr<std::int64_t>> used_;
};

}  // namespace fkq
