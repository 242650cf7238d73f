#include "daemon/scheduling/admission.h"

#include <gmock/gmock.h>

namespace fkq::test {
namespace {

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

}  // namespace
}  // namespace fkq::test
