#include "daemon/scheduling/job_queue.h"

#include <algorithm>

namespace fkq {

double FairShares::standing(std::uint32_t uid) const {
  const auto found = used_.find(uid);
  return found == used_.end() ? clock_ : std::max(found->second, clock_);
}

void FairShares::charge(std::uint32_t uid, double microseconds) {
  constexpr double kLeastCharge = 0.01;
  clock_ = standing(uid);
  used_[uid] = clock_ + std::max(microseconds, kLeastCharge);
}

void JobQueue::push(TicketPtr ticket) {
  UserTickets& tickets = users_[ticket->uid];
  const std::pair place(-ticket->priority, ticket->serial);
  ticket->is_queued = true;
  tickets.emplace_hint(tickets.end(), place, std::move(ticket));
  ++size_;
}

void JobQueue::remove(Ticket& ticket) {
  if (!std::exchange(ticket.is_queued, false)) return;
  const auto user = users_.find(ticket.uid);
  UserTickets& tickets = user->second;
  tickets.erase(tickets.begin()->second.get() == &ticket ? tickets.begin()
                                                         : tickets.find(Place(-ticket.priority, ticket.serial)));
  if (tickets.empty()) users_.erase(user);
  --size_;
}

std::vector<TicketPtr> JobQueue::take_all() {
  std::vector<TicketPtr> all;
  for (auto& [uid, tickets] : std::exchange(users_, {})) {
    for (auto& [place, ticket] : tickets) all.emplace_back(std::move(ticket))->is_queued = false;
  }
  size_ = 0;
  return all;
}

TicketPtr JobQueue::next(const FairShares& shares, const std::function<bool(std::uint32_t)>& may_go) const {
  const UserTickets* best = nullptr;
  double lowest = 0;
  for (const auto& [uid, tickets] : users_) {
    const double standing = shares.standing(uid);
    if ((best != nullptr && standing >= lowest) || !may_go(uid)) continue;
    best = &tickets;
    lowest = standing;
  }
  return best != nullptr ? best->begin()->second : nullptr;
}

TicketPtr JobQueue::first_of(std::uint32_t uid) const {
  const auto user = users_.find(uid);
  return user != users_.end() ? user->second.begin()->second : nullptr;
}

}  // namespace fkq
