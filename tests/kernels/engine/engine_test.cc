#include <gmock/gmock.h>

#include "kernels/engine/lookup.h"
#include "kernels/engine/outcome.h"
#include "tests/support/jobs.h"

namespace fkq::test {
namespace {

/// As it comes from an export.
Choice imported(const char* plan, Tune effort, bool is_pinned = false) {
  return {.plan = parse_plan(plan), .effort = effort, .is_pinned = is_pinned, .is_checked = false};
}

class Engine : public testing::Test {
 protected:
  Engine() { problem.inputs[1]->constant = true; }

  /// The next attempt in words.
  std::string next(Tune effort) {
    const auto [request, unchecked, loans] = next_attempt(problem, effort, [&](const Problem& wanted) {
      std::vector<ChoicePtr> known;
      for (const Choice& choice : wanted == problem ? own : of_twin) known.push_back(std::make_shared<Choice>(choice));
      return known;
    });
    EXPECT_EQ(request.problem, problem);
    if (request.effort != Tune::off) return request.hint ? "search with a hint" : "search";
    if (!request.hint) return "rule";
    return (unchecked ? "check " : "try ") + describe(*request.hint);
  }

  Problem problem = problem_of("'op':'gemm','a':[4,5],'b':[5,7]");
  std::vector<Choice> own;
  std::vector<Choice> of_twin;
};

TEST_F(Engine, TakesAPinThenTheDeepestSearchThenTheTwinsPlanThenTheRule) {
  own = {imported("quick", Tune::now), imported("deep", Tune::exhaustive), imported("pin", Tune::off, true)};
  of_twin = {imported("twin", Tune::exhaustive, true)};
  for (const char* expected : {"check pin", "check deep", "check quick"}) {
    EXPECT_EQ(next(Tune::off), expected);
    own.pop_back();
  }
  EXPECT_EQ(next(Tune::off), "try twin");
  of_twin = {imported("the_twins_pick_by_rule", Tune::off)};
  EXPECT_EQ(next(Tune::off), "rule");
}

TEST_F(Engine, SearchesUnlessAPinOrACurrentChoiceOfThatEffortIsThere) {
  of_twin = {imported("twin", Tune::exhaustive)};
  own = {imported("quick", Tune::now)};
  EXPECT_EQ(next(Tune::now), "check quick");
  EXPECT_EQ(next(Tune::exhaustive), "search");
  own[0].is_outdated = true;
  EXPECT_EQ(next(Tune::now), "search");
  own = {imported("pin", Tune::off, true)};
  EXPECT_EQ(next(Tune::exhaustive), "check pin");
}

TEST_F(Engine, GivesADeterministicProblemOnlyAPinOrTheRule) {
  EXPECT_EQ(effort_for(job_of("'op':'gemm','a':[4,5],'b':[5,7],'tune':'now','deterministic':true")), Tune::off);
  problem.deterministic = true;
  own = of_twin = {imported("searched", Tune::now)};
  EXPECT_EQ(next(Tune::off), "rule");
  own.push_back(imported("pin", Tune::off, true));
  EXPECT_EQ(next(Tune::off), "check pin");
}

TEST_F(Engine, AFailedCheckIsFinalUnlessThePlanOnlyFailedToBuildAndIsPinnedOrHasPassedHere) {
  const Tuning unbuilt{.evidence = {{.rejected = "no memory"}}};
  const Tuning wrong{.evidence = {{.rejected = "outputs differ", .is_wrong = true}}};
  const Choice pin = imported("fft", Tune::off, true);
  EXPECT_FALSE(has_failed_for_good(pin, unbuilt));
  EXPECT_TRUE(has_failed_for_good(pin, wrong));

  Choice choice = imported("fft", Tune::now);
  EXPECT_FALSE(can_run(choice, Tune::off));
  EXPECT_TRUE(has_failed_for_good(choice, unbuilt));
  mark_checked(choice, {choice});
  EXPECT_TRUE(can_run(choice, Tune::now));
  EXPECT_FALSE(has_failed_for_good(choice, unbuilt));
}

TEST_F(Engine, ALapsedPinStaysInTheStoreAndALapsedSearchGivesWayToASearchAlone) {
  const Choice by_rule;
  const Choice searched{.effort = Tune::now};
  Choice lapsed{.effort = Tune::exhaustive, .is_rejected = true};
  EXPECT_TRUE(outlasts(lapsed, by_rule, {}));
  EXPECT_FALSE(outlasts(lapsed, searched, {}));
  lapsed.is_pinned = true;
  EXPECT_TRUE(outlasts(lapsed, searched, {}));
}

TEST_F(Engine, ALibrarysSettingsAreLentOnlyIfPinnedOrWellAheadOfItsDefault) {
  const auto lent = [&](const char* library_default, double its_us, bool is_pinned = false) {
    Record lender{.problem = problem_of("'op':'gemm','a':[100,20],'b':[20,36]")};
    lender.tuning.choice = {.plan = parse_plan("pad(n) > cublaslt(tile=9) > crop"),
                            .effort = Tune::now,
                            .time_us = 10,
                            .library = Candidate{.plan = library_default, .time_us = its_us},
                            .is_pinned = is_pinned};
    return loans_for(problem_of("'op':'gemm','a':[90,20],'b':[20,36]"), {}, {}, {&lender, 1}).offers.at(0);
  };
  const Plan other_tile = parse_plan("pad(n) > cublaslt(tile=2) > crop");
  const Loan route = lent("cublaslt(tile=1)", 10.5);
  EXPECT_EQ(describe(route.plan), "pad(n) > cublaslt > crop");
  EXPECT_TRUE(route.gives(other_tile));
  EXPECT_FALSE(route.gives(parse_plan("cublaslt(tile=2)")));
  for (const Loan& whole :
       {lent("cublaslt(tile=1)", 12), lent("cudnn(engine=1)", 10), lent("cublaslt(tile=1)", 10, true)}) {
    EXPECT_EQ(describe(whole.plan), "pad(n) > cublaslt(tile=9) > crop");
    EXPECT_FALSE(whole.gives(other_tile));
  }
}

}  // namespace
}  // namespace fkq::test
