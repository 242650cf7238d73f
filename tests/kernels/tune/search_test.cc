#include "kernels/tune/search.h"

#include <gmock/gmock.h>

#include "kernels/base/json.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/tune/finals.h"
#include "tests/support/jobs.h"

namespace fkq::test {
namespace {

constexpr const char* kGemm = "'op':'gemm','dtype':'fp16','a':[40,50],'b':[50,30],'bias':[30]";

Tuning search_on_cpu(const SearchRequest& request, const Announce& announce = {}) {
  const auto device = cpu::open_device();
  return search(*device, *device->make_stream(), request, announce);
}

TEST(Select, TheDefaultStaysUnlessAWinExceedsTheNoise) {
  EXPECT_EQ(select_winner({{100, 0.05}, {97, 0.05}}), 0);
  EXPECT_EQ(select_winner({{100, 0.01}, {97, 0.01}}), 1);
  EXPECT_EQ(select_winner({{100, 0}, {99.9, 0}}), 0);
}

TEST(Select, ANearTieGoesToTheSmallerWorkspace) {
  EXPECT_EQ(select_winner({{100, 0.02, 0}, {50, 0.02, 4096}, {50.5, 0.02, 16}, {60, 0.02, 0}}), 2);
}

TEST(Select, OneOutlierMovesNeitherMedianNorSpread) {
  const Finalist finalist = summarise({10, 10, 500, 10, 10}, 0);
  EXPECT_EQ(finalist.median_us, 10);
  EXPECT_EQ(finalist.spread, 0);
}

TEST(Select, ACardThatSlowsDownDoesNotHideAWin) {
  const auto samples = without_drift({{100, 100, 104, 108, 112, 120, 120}, {95, 95, 99, 103, 106, 114, 114}});
  const Finalist by_rule = summarise(samples[0], 0);
  const Finalist faster = summarise(samples[1], 0);
  EXPECT_NEAR(by_rule.median_us, 108, 0.5);
  EXPECT_NEAR(faster.median_us, 103, 0.5);
  EXPECT_EQ(select_winner({by_rule, faster}), 1);
}

TEST(Finals, AreInterleaved) {
  std::string order;
  run_finals({[&] { return order += 'a', 1.0; }, [&] { return order += 'b', 1.0; }}, 2, [] { return Conditions{}; }, 1);
  EXPECT_EQ(order, "abba");
}

TEST(Finals, AreRetakenWhileTheDeviceThrottles) {
  int takes = 0;
  const Finals finals =
      run_finals({[&] { return takes == 0 ? 9.0 : 1.0; }}, 3, [&] { return Conditions{.throttled = takes++ == 0}; }, 1);
  EXPECT_FALSE(finals.noisy);
  EXPECT_EQ(finals.samples[0], std::vector(3, 1.0));
}

TEST(Finals, AreMarkedNoisyIfAnotherProcessKeepsTakingTime) {
  int samples = 0;
  const auto shared = [] { return Conditions{.processes = 3}; };
  EXPECT_TRUE(run_finals({[&] { return ++samples % 2 == 0 ? 9.0 : 1.0; }}, 4, shared, 2).noisy);
  EXPECT_EQ(samples, 12);
  EXPECT_FALSE(run_finals({[] { return 1.0; }}, 4, shared, 2).noisy);
}

TEST(Search, NamesEachCandidateBeforeItRunsAndKeepsTheEvidence) {
  std::set<std::string> named;
  const Tuning tuning =
      search_on_cpu({problem_of(kGemm), Tune::now}, [&](const std::string& plan, bool) { named.insert(plan); });
  EXPECT_GT(tuning.evidence.size(), 1);
  for (const Candidate& candidate : tuning.evidence) {
    EXPECT_TRUE(named.contains(candidate.plan));
    EXPECT_TRUE(candidate.time_us && candidate.error);
  }
  EXPECT_LE(tuning.choice.time_us, tuning.choice.default_us);
  EXPECT_EQ(to_json(choice_from_json(to_json(tuning.choice))), to_json(tuning.choice));
}

TEST(Search, TimesTheLibrarysDefaultAndDescribesPlansSoThatTheyCanBeReadBack) {
  const Tuning tuning = search_on_cpu({problem_of(kGemm), Tune::now});
  ASSERT_TRUE(tuning.choice.library);
  EXPECT_THAT(tuning.choice.library->plan, testing::HasSubstr("openblas"));
  EXPECT_GT(tuning.choice.library->time_us, 0);
  for (const Candidate& candidate : tuning.evidence) EXPECT_EQ(describe(parse_plan(candidate.plan)), candidate.plan);
}

TEST(Search, NeverRunsABannedCandidate) {
  const std::string usual = describe(search_on_cpu({problem_of(kGemm)}).choice.plan);
  const Tuning tuning = search_on_cpu(
      {.problem = problem_of(kGemm), .effort = Tune::now, .banned = {{.plan = usual, .rejected = "hung"}}},
      [&](const std::string& plan, bool) { EXPECT_NE(plan, usual); });
  EXPECT_EQ(tuning.evidence.front().rejected, "hung");
}

TEST(Search, LeavesADeterministicProblemToTheRule) {
  const Problem problem = problem_of(std::string(kGemm) + ",'deterministic':true");
  const Choice choice = search_on_cpu({.problem = problem, .effort = Tune::exhaustive}).choice;
  EXPECT_FALSE(choice.searched());
  EXPECT_EQ(describe(choice.plan), describe(search_on_cpu({problem}).choice.plan));
}

TEST(Search, KeepsToTheWorkspaceLimit) {
  for (const std::int64_t limit : {0, 12'000, 100'000}) {
    Problem problem = problem_of(std::string(kGemm) + ",'split':[10,20]");
    problem.workspace_limit = limit;
    for (const Candidate& candidate : search_on_cpu({problem, Tune::now}).evidence)
      EXPECT_LE(candidate.workspace, limit) << candidate.plan;
  }
}

TEST(Registry, RefusesANameTwice) {
  Registry registry = cpu::open_device()->registry();
  EXPECT_EQ(error_of([&] { registry.add(cpu::make_direct()); }), "the kernel family direct is registered twice");
}

TEST(Choice, LapsesWhenAFamilyItUsesChanges) {
  const Choice choice{.versions = {{"pad", 1}}};
  EXPECT_TRUE(choice.is_current({{"pad", 1}, {"mma", 7}}));
  EXPECT_FALSE(choice.is_current({{"pad", 2}}));
  EXPECT_FALSE(choice.is_current({}));
}

}  // namespace
}  // namespace fkq::test
