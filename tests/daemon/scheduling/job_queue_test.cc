#include "daemon/scheduling/job_queue.h"

#include <gmock/gmock.h>

namespace fkq::test {
namespace {

TicketPtr ticket(std::int64_t id, std::uint32_t uid, std::int64_t priority = 0) {
  auto made = make_local<Ticket>();
  made->id = id;
  made->uid = uid;
  made->priority = priority;
  return made;
}

/// Serves `count` tickets, each at its user's cost, and returns their ids.
std::vector<std::int64_t> serve(JobQueue& queue, FairShares& shares, std::map<std::uint32_t, double> costs, int count) {
  std::vector<std::int64_t> ids;
  while (std::ssize(ids) < count) {
    const TicketPtr next = queue.next(shares, [](std::uint32_t /*uid*/) { return true; });
    queue.remove(*next);
    shares.charge(next->uid, costs.at(next->uid));
    ids.push_back(next->id);
  }
  return ids;
}

TEST(JobQueue, PrioritiesCountWithinOneUserOnly) {
  JobQueue queue;
  FairShares shares;
  for (const auto& one : {ticket(1, 7), ticket(2, 7), ticket(3, 7, 5), ticket(4, 8, -9), ticket(5, 8, -9)})
    queue.push(one);
  EXPECT_THAT(serve(queue, shares, {{7, 1}, {8, 1}}, 4), testing::ElementsAre(3, 4, 1, 5));
  EXPECT_EQ(queue.size(), 1);
}

TEST(FairShares, UsersGetEqualTimeAndNotEqualCounts) {
  JobQueue queue;
  FairShares shares;
  for (int job = 0; job < 1000; ++job) queue.push(ticket(7, 7)), queue.push(ticket(8, 8));
  EXPECT_NEAR(std::ranges::count(serve(queue, shares, {{7, 1000}, {8, 10}}, 505), 7), 5, 1);
}

TEST(FairShares, ASearchCountsAgainstItsUserAndIdleTimeIsNotSavedUp) {
  JobQueue queue;
  FairShares shares;
  for (int job = 0; job < 100; ++job) queue.push(ticket(7, 7));
  serve(queue, shares, {{7, 1000}}, 50);
  for (int job = 0; job < 100; ++job) queue.push(ticket(8, 8));
  EXPECT_NEAR(std::ranges::count(serve(queue, shares, {{7, 1000}, {8, 1000}}, 20), 7), 10, 1);
  shares.charge(7, 10'000);
  EXPECT_THAT(serve(queue, shares, {{7, 1000}, {8, 1000}}, 9), testing::Each(8));
}

}  // namespace
}  // namespace fkq::test
