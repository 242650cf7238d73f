#include "daemon/tuning/search_backlog.h"

#include <gmock/gmock.h>

namespace fkq::test {
namespace {

TEST(SearchBacklog, TheMostTimeConsumingProblemGoesFirst) {
  SearchBacklog backlog;
  backlog.add("slow once", {.line = "slow once"}, 50);
  for (int call = 0; call < 10; ++call) backlog.add("often", {.line = "often"}, 10);
  backlog.add("weighted", {.line = "weighted", .calls = 1000}, 1);
  for (const char* line : {"weighted", "often", "slow once"})
    EXPECT_EQ(backlog.take({}).value_or(SearchBacklog::Entry{}).line, line);
}

TEST(SearchBacklog, AFloodOfShapesSeenOnceStartsFewSearches) {
  SearchBacklog backlog;
  for (int shape = 0; shape < 3000; ++shape) backlog.add(std::to_string(shape), {}, shape);
  EXPECT_EQ(backlog.size(), SearchBacklog::kCapacity);
  const SearchBacklog::Time now = std::chrono::steady_clock::now();
  int searches = 0;
  while (backlog.take(now)) ++searches;
  EXPECT_EQ(searches, SearchBacklog::kAllowance);
  EXPECT_TRUE(backlog.has_eligible(now + SearchBacklog::kRefill));
  backlog.add("2500", {}, 1);
  EXPECT_TRUE(backlog.has_eligible(now));
}

}  // namespace
}  // namespace fkq::test
