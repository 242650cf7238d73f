#include <gmock/gmock.h>

#include "daemon/job_queue.h"
#include "daemon/protocol/worker_messages.h"
#include "daemon/wish_list.h"
#include "tests/support/jobs.h"

namespace fkq::test {
namespace {

using testing::ElementsAre;

TicketPtr ticket(std::int64_t id, std::uint32_t uid = 0, std::int64_t priority = 0, bool runs_alone = false) {
  return std::make_shared<Ticket>(
      Ticket{.job = {.priority = priority}, .uid = uid, .result = {.id = id}, .runs_alone = runs_alone});
}

std::vector<std::int64_t> ids(const std::vector<TicketPtr>& batch) {
  std::vector<std::int64_t> numbers(batch.size());
  std::ranges::transform(batch, numbers.begin(), [](const TicketPtr& one) { return one->result.id; });
  return numbers;
}

TEST(JobQueue, UsersTakeTurnsAndPrioritiesCountWithinOne) {
  JobQueue queue;
  for (const auto& one : {ticket(1, 7), ticket(2, 7), ticket(3, 7, 5), ticket(4, 8, -9), ticket(5, 8, -9)})
    queue.push(one);
  EXPECT_THAT(ids(queue.take_batch(4, true)), ElementsAre(3, 4, 1, 5));
  EXPECT_EQ(queue.size(), 1);
}

TEST(JobQueue, AJobThatRunsAloneWaitsForAnEmptyDevice) {
  JobQueue queue;
  for (const auto& one : {ticket(1), ticket(2, 0, 0, true), ticket(3)}) queue.push(one);
  EXPECT_THAT(ids(queue.take_batch(8, true)), ElementsAre(1));
  EXPECT_THAT(ids(queue.take_batch(8, false)), ElementsAre());
  EXPECT_THAT(ids(queue.take_batch(8, true)), ElementsAre(2));
}

TEST(WishList, TheMostTimeConsumingProblemGoesFirst) {
  WishList wishes;
  wishes.add("slow once", {.line = "slow once"}, 50);
  for (int call = 0; call < 10; ++call) wishes.add("often", {.line = "often"}, 10);
  wishes.add("weighted", {.line = "weighted", .calls = 1000}, 1);
  for (const char* line : {"weighted", "often", "slow once"})
    EXPECT_EQ(wishes.take({}).value_or(WishList::Wish{}).line, line);
}

TEST(WishList, AFloodOfShapesSeenOnceStartsFewSearches) {
  WishList wishes;
  for (int shape = 0; shape < 3000; ++shape) wishes.add(std::to_string(shape), {}, shape);
  EXPECT_EQ(wishes.size(), WishList::kCapacity);
  const WishList::Time now = std::chrono::steady_clock::now();
  int searches = 0;
  while (wishes.take(now)) ++searches;
  EXPECT_EQ(searches, WishList::kAllowance);
  EXPECT_TRUE(wishes.has_eligible(now + WishList::kRefill));
  wishes.add("2500", {}, 1);
  EXPECT_TRUE(wishes.has_eligible(now));
}

TEST(WorkerMessages, ArriveWholeFromAnyPieces) {
  const Work work = job_of("'op':'gemm','a':{'values':[[1,2]]},'b':[2,3],'workspace_limit':5,'alpha':0.5").work;
  std::string arrived;
  std::vector<Instruction> instructions;
  for (const char byte : frame(Batch{{{7, work}}}) + frame(Turn{})) {
    if (auto instruction = take_instruction(arrived += byte)) instructions.push_back(*instruction);
  }
  ASSERT_EQ(instructions.size(), 2);
  const Work& copy = std::get<Batch>(instructions[0]).runs.at(0).work;
  EXPECT_EQ(copy.problem, work.problem);
  EXPECT_EQ(copy.scalars.alpha, 0.5);
  EXPECT_THAT(std::get<Literal>(copy.sources[kA]).values, ElementsAre(1, 2));
}

}  // namespace
}  // namespace fkq::test
