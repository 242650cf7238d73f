// The tickets that are ready for one device, and whose turn it is. Needs no device.
#pragma once

#include <map>

#include "daemon/jobs/ticket.h"
#include "kernels/base/recycling.h"

namespace fkq {

/// The user who has had least of the device's time goes next. Time that a user left unused is not saved up.
class FairShares {
 public:
  /// Lower goes first.
  [[nodiscard]] double standing(std::uint32_t uid) const;
  /// For work that starts now.
  void charge(std::uint32_t uid, double microseconds);
  /// For the difference between an estimate and what the work then took.
  void correct(std::uint32_t uid, double microseconds) { used_[uid] += microseconds; }

 private:
  std::map<std::uint32_t, double> used_;
  /// The standing of the user who was served last.
  double clock_ = 0;
};

/// Among one user's tickets, a higher priority goes first, then the older one.
class JobQueue {
 public:
  void push(TicketPtr ticket);
  void remove(Ticket& ticket);
  std::vector<TicketPtr> take_all();

  /// The first ticket of the user with the lowest standing for whom `may_go` holds. Null if there is none.
  [[nodiscard]] TicketPtr next(const FairShares& shares, const std::function<bool(std::uint32_t)>& may_go) const;
  [[nodiscard]] TicketPtr first_of(std::uint32_t uid) const;
  [[nodiscard]] std::size_t size() const { return size_; }

 private:
  /// By minus priority, then by age.
  using Place = std::pair<std::int64_t, Id>;
  using UserTickets = std::map<Place, TicketPtr, std::less<>, Recycling<std::pair<const Place, TicketPtr>>>;

  std::map<std::uint32_t, UserTickets> users_;
  std::size_t size_ = 0;
};

}  // namespace fkq
