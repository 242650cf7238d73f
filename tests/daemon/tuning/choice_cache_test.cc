#include "daemon/tuning/choice_cache.h"

#include <gmock/gmock.h>

#include "kernels/engine/lookup.h"
#include "kernels/problem/key.h"
#include "tests/support/jobs.h"

namespace fkq::test {
namespace {

/// A store with one searched choice, as the first version of the check left it.
class OlderCheck : public testing::Test {
 protected:
  OlderCheck() {
    json::value written = to_json(searched("fft").choice);
    written.as_object().erase("check_version");
    store.put(Record{problem, job.line, environment, {choice_from_json(written), {{.plan = "fft"}}}});
  }

  static Tuning searched(const char* family) {
    return {{.plan = parse_plan(family), .effort = Tune::now, .time_us = 7, .default_us = 9}};
  }
  /// As after a restart.
  ChoiceCache open() { return {loop, store, environment, {}}; }

  Job job = job_of("'op':'gemm','a':[4,5],'b':[5,7]");
  Problem problem = job.work.problem;
  std::string bytes = canonical_bytes(problem);
  Environment environment{"H100", 132, "libraries"};
  TemporaryFolder folder;
  TuningStore store{folder / "tunings"};
  EventLoop loop;
};

TEST_F(OlderCheck, AChoiceServesOnlyOnceItHasPassedAgainAndTakesThePlansNewText) {
  ChoiceCache choices = open();
  EXPECT_EQ(choices.find(problem, bytes), nullptr);
  const auto unchecked = choices.look_up(problem, bytes);
  ASSERT_NE(unchecked, nullptr);
  EXPECT_TRUE(awaits_check(*unchecked, problem, Tune::now));
  choices.confirm(problem, *unchecked, {{.plan = parse_plan("fft > guard")}});

  const auto kept = open().find(problem, bytes, Tune::now);
  ASSERT_NE(kept, nullptr);
  EXPECT_EQ(describe(kept->plan), "fft > guard");
  EXPECT_EQ(store.read(environment, key_of(problem))->tuning.evidence.at(0).plan, "fft > guard");
}

TEST_F(OlderCheck, ABanHoldsForThePlansNewText) {
  ChoiceCache choices = open();
  choices.ban(bytes, {.plan = "fft", .rejected = "banned by an administrator"});
  EXPECT_TRUE(choices.is_banned(bytes, parse_plan("fft > guard")));
  EXPECT_FALSE(choices.is_banned(bytes, parse_plan("fft(tile=2)")));
}

TEST_F(OlderCheck, AChoiceThatIsRejectedLapsesUntilASearchReplacesIt) {
  open().withdraw(problem, "outputs are wrong", /*is_for_good=*/true);
  ChoiceCache choices = open();
  EXPECT_EQ(choices.find(problem, bytes), nullptr);
  EXPECT_EQ(choices.look_up(problem, bytes), nullptr);
  choices.put(problem, job.line, searched("direct"));

  const auto replaced = open().find(problem, bytes, Tune::now);
  ASSERT_NE(replaced, nullptr);
  EXPECT_EQ(describe(replaced->plan), "direct");
}

}  // namespace
}  // namespace fkq::test
