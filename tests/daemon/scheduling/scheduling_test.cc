#include <gmock/gmock.h>

#include "daemon/protocol/frames.h"
#include "daemon/protocol/worker_messages.h"
#include "daemon/scheduling/admission.h"
#include "daemon/scheduling/job_queue.h"
#include "tests/support/jobs.h"

namespace fkq::test {
namespace {

using testing::ElementsAre;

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
  EXPECT_THAT(serve(queue, shares, {{7, 1}, {8, 1}}, 4), ElementsAre(3, 4, 1, 5));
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

TEST(Admission, LightJobsPassHeavyOnes) {
  const Load flooded{.tickets = 2, .heavy_jobs = 2, .heavy_us = 2000};
  EXPECT_EQ(judge({.microseconds = 1000, .is_express = true}, flooded, 0), Admission::yield);
  EXPECT_EQ(judge({.microseconds = 5, .is_express = true}, flooded, 0), Admission::go);
}

TEST(Admission, OneUserCannotTakeEveryLane) {
  const Load load{.tickets = 4, .lanes = 4, .lanes_by_user = {{7, 4}}};
  EXPECT_EQ(judge({.uid = 7}, load, 0), Admission::yield);
  EXPECT_EQ(judge({.uid = 8}, load, 0), Admission::go);
}

TEST(Admission, AJobWaitsForTheMemoryOrTheSolitudeThatItNeeds) {
  const Load load{.tickets = 1, .bytes = 60};
  EXPECT_EQ(judge({.bytes = 40}, load, 100), Admission::go);
  EXPECT_EQ(judge({.bytes = 41}, load, 100), Admission::block);
  EXPECT_EQ(judge({.bytes = 101}, load, 100), Admission::starve);
  EXPECT_EQ(judge({.runs_alone = true}, load, 100), Admission::block);
  EXPECT_EQ(judge({.runs_alone = true}, {}, 100), Admission::go);
}

TEST(Frames, ArriveInOrderWhicheverWayTheyTake) {
  const File memory = Frames::make_memory();
  Frames sender(memory, Frames::End::daemon);
  Frames receiver(memory, Frames::End::peer);
  EXPECT_NE(sender.send("", false), "") << "a peer that sleeps has to be woken";
  EXPECT_FALSE(receiver.fall_asleep());
  receiver.wake_up();
  std::vector<std::string> sent = {""};
  std::vector<std::string> taken;
  std::string arrived;
  for (int round = 0; round < 20; ++round) {
    std::string under_way;
    for (const int size : {5, 100'000, 7, 200'000, 3})
      under_way += sender.send(sent.emplace_back(size, static_cast<char>(round)), size == 7);
    for (std::size_t at = 0; receiver.expects_more(); at += 999) {
      arrived += under_way.substr(std::min(at, under_way.size()), 999);
      while (const auto message = receiver.take(arrived)) taken.push_back(*message);
    }
  }
  EXPECT_TRUE(taken == sent);
}

TEST(WorkerMessages, ArriveWhole) {
  const Work work = job_of("'op':'gemm','a':[1,2],'b':[2,3],'workspace_limit':5,'alpha':0.5").work;
  const std::vector<Instruction> instructions = {
      decode_instruction(encode(Define{7, work.problem})),
      decode_instruction(encode(Batch{.launches = {{.scalars = work.scalars}}, .literals = {{{1, 2}}}}))};
  EXPECT_EQ(std::get<Define>(instructions[0]).problem, work.problem);
  const Batch& batch = std::get<Batch>(instructions[1]);
  EXPECT_EQ(batch.launches.at(0).scalars.alpha, 0.5);
  EXPECT_THAT(batch.literals.at(0).values, ElementsAre(1, 2));
}

}  // namespace
}  // namespace fkq::test
