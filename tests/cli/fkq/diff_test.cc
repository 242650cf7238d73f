#include <gmock/gmock.h>

#include "cli/fkq/report/comparison.h"
#include "kernels/job/job.h"

namespace fkq::test {
namespace {

using testing::ElementsAre;

Measured timed(double time_us, double library_us = 100, double noise = 0) {
  return {.time_us = time_us, .baseline = {library_us, true}, .noise = noise, .baseline_noise = noise};
}

Measured with_wrong_default(double time_us) { return {.time_us = time_us, .baseline = {{}, true, true}}; }

Measured called(Measured measured, double calls) {
  measured.calls = calls;
  return measured;
}

Change change(const Measured& before, const Measured& after) {
  return compare({{"key", before}}, {{"key", after}}, 0.05).changes.at(0);
}

TEST(Diff, ARegressionExceedsTheThresholdAndTheNoiseOfBothSides) {
  EXPECT_FALSE(change(timed(10), timed(10.4)).is_regression(false));
  EXPECT_TRUE(change(timed(10), timed(10.6)).is_regression(false));
  EXPECT_FALSE(change(timed(10, 100, 0.02), timed(10.9, 100, 0.03)).is_regression(false));
  EXPECT_TRUE(change(timed(10, 100, 0.02), timed(11.1, 100, 0.03)).is_regression(false));
  EXPECT_TRUE(change(timed(10.6), timed(10)).is_faster);
  EXPECT_FALSE(change(timed(10.4), timed(10)).is_faster);
}

TEST(Diff, NoiseIsTheWinnersSpreadAndMoreOnANoisyDevice) {
  const Job job = parse_job(parse_json(R"({"op": "gemm", "a": [2, 2], "b": [2, 2]})"));
  Record record{job.work.problem, job.line};
  record.tuning = {{.plan = parse_plan("direct"), .effort = Tune::now, .time_us = 1, .default_us = 2},
                   {{.plan = "openblas", .spread = 0.5}, {.plan = "direct", .spread = 0.02}}};
  EXPECT_DOUBLE_EQ(Measured::of(record).noise, 0.02);
  record.tuning.choice.noisy = true;
  EXPECT_DOUBLE_EQ(Measured::of(record).noise, 0.12);
}

TEST(Diff, ADefaultThatBecameWrongIsARegressionButOneThatStayedSoIsNot) {
  EXPECT_TRUE(change(timed(10), with_wrong_default(5)).is_regression(false));
  EXPECT_FALSE(change(with_wrong_default(10), with_wrong_default(10)).is_regression(true));
  EXPECT_TRUE(change(with_wrong_default(10), timed(10)).default_was_mended);
}

TEST(Diff, ASlowerDefaultCountsOnlyOnRequestAndNeverAgainstTheRulesPick) {
  const Change slower = change(timed(10, 20), timed(10, 30));
  EXPECT_TRUE(slower.default_is_slower);
  EXPECT_FALSE(slower.is_regression(false));
  EXPECT_TRUE(slower.is_regression(true));
  EXPECT_FALSE(change({.time_us = 10, .baseline = {20, false}}, timed(10, 30)).default_is_slower);
}

TEST(Diff, CallsWeighTheTotalsAndSetTheOrder) {
  const Differences result =
      compare({{"never", called(timed(1), 0)}, {"often", called(timed(1, 2), 100)}, {"once", timed(50, 60)}},
              {{"never", timed(9)}, {"often", timed(2, 4)}, {"once", with_wrong_default(70)}}, 0.05);
  EXPECT_THAT(result.changes, ElementsAre(testing::Field(&Change::key, "often"), testing::Field(&Change::key, "once"),
                                          testing::Field(&Change::key, "never")));
  EXPECT_FALSE(result.changes.back().is_regression(true));
  EXPECT_THAT(result.tuned, testing::FieldsAre(150, 270, 3));
  EXPECT_THAT(result.defaults, testing::FieldsAre(200, 400, 2));
}

TEST(Diff, AProblemThatOneSideHasNotSearchedIsListedAndNotCompared) {
  const Differences result = compare({{"a", timed(1)}, {"b", timed(1)}, {"c", {}}, {"e", {}}},
                                     {{"b", {}}, {"c", timed(1)}, {"d", timed(1)}, {"e", {}}}, 0.05);
  EXPECT_TRUE(result.changes.empty());
  EXPECT_THAT(result.only_before, ElementsAre("a", "b"));
  EXPECT_THAT(result.only_after, ElementsAre("c", "d"));
}

}  // namespace
}  // namespace fkq::test
