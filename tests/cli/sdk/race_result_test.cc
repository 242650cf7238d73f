#include "cli/sdk/torch/race_result.h"

#include <gtest/gtest.h>

namespace fkq::torch {
namespace {

RaceResult on_device(double fkq_us, double pytorch_us) { return {{fkq_us, 10}, {pytorch_us, 20}}; }

TEST(RaceResult, TheDeviceDecidesAndTheHostBreaksATie) {
  EXPECT_TRUE(on_device(101, 100).fkq_wins());
  EXPECT_FALSE(on_device(104, 100).fkq_wins());
  EXPECT_FALSE(on_device(90, 100).fkq_wins({.device_us = 0, .host_us = 21}));
}

TEST(RaceRecord, TwoClearWinsGiveTheSmallerOne) {
  RaceRecord record;
  record.add(on_device(100, 200), "large");
  EXPECT_FALSE(record.reliable_win());
  record.add(on_device(30, 60), "small");
  record.add(on_device(50, 100), "middle");
  EXPECT_EQ(record.reliable_win().value_or(RaceRecord::Win()).key, "small");
}

TEST(RaceRecord, OneCloseRaceEndsTheTrustForGood) {
  RaceRecord record;
  for (const double pytorch_us : {200, 200, 105, 200, 200}) record.add(on_device(100, pytorch_us), "");
  EXPECT_FALSE(record.reliable_win());
}

}  // namespace
}  // namespace fkq::torch
