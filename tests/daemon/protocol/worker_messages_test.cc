#include "daemon/protocol/worker_messages.h"

#include <gmock/gmock.h>

#include "tests/support/jobs.h"

namespace fkq::test {
namespace {

TEST(WorkerMessages, ArriveWhole) {
  const Work work = job_of("'op':'gemm','a':[1,2],'b':[2,3],'workspace_limit':5,'alpha':0.5").work;
  const std::vector<Instruction> instructions = {
      decode_instruction(encode(Define{7, work.problem})),
      decode_instruction(encode(Batch{.launches = {{.scalars = work.scalars}}, .literals = {{{1, 2}}}}))};
  EXPECT_EQ(std::get<Define>(instructions[0]).problem, work.problem);
  const Batch& batch = std::get<Batch>(instructions[1]);
  EXPECT_EQ(batch.launches.at(0).scalars.alpha, 0.5);
  EXPECT_THAT(batch.literals.at(0).values, testing::ElementsAre(1, 2));
}

}  // namespace
}  // namespace fkq::test
