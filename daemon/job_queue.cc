#include "daemon/job_queue.h"

#include "daemon/protocol/socket.h"

namespace fkq {

void JobQueue::push(TicketPtr ticket) {
  UserJobs& jobs = users_[ticket->uid];
  const std::pair place(-ticket->job.priority, ticket->result.id);
  jobs.emplace(place, std::move(ticket));
  ++size_;
}

std::vector<TicketPtr> JobQueue::take_batch(std::size_t room, bool device_is_empty) {
  std::vector<TicketPtr> batch;
  std::size_t files = 0;
  while (size_ > 0 && batch.size() < room && (batch.empty() || !batch.front()->runs_alone)) {
    auto user = users_.upper_bound(last_user_);
    if (user == users_.end()) user = users_.begin();
    const TicketPtr& next = user->second.begin()->second;
    files += next->files.size();
    if (files > kMostFilesPerMessage || (next->runs_alone && !(device_is_empty && batch.empty()))) break;
    batch.push_back(next);
    last_user_ = user->first;
    user->second.erase(user->second.begin());
    if (user->second.empty()) users_.erase(user);
    --size_;
  }
  return batch;
}

}  // namespace fkq
