#include "store/history/history.h"

#include <gmock/gmock.h>

#include "store/history/query.h"
#include "tests/support/jobs.h"

namespace fkq::test {
namespace {

json::array latest(History& history, const HistoryQuery& query) {
  history.commit_waiting();
  json::array jobs;
  history.read(
      [&](Sqlite& database) { jobs = jobs_from(database, query, start_of_last_jobs(database, query, query.most)); });
  return jobs;
}

TEST(History, PagesAndSumsCutThroughARunOfLikeJobs) {
  const TemporaryFolder folder;
  History history(folder / "history.db");
  history.add({{.id = 1, .name = "fc1", .state = State::done, .key = "ab", .device_us = 2}, "one", 7, {100}, 10});
  history.add({{.id = 11, .name = "fc2", .state = State::failed, .key = "cd"}, "two", 7, {200}});
  const json::array page = latest(history, {.name = "fc*", .before_id = 6, .most = 3});
  ASSERT_EQ(page.size(), 3);
  EXPECT_EQ(page.front().at("id"), 3);
  EXPECT_EQ(page.back().at("id"), 5);
  EXPECT_EQ(latest(history, {.since_us = 100, .until_us = 200, .most = 99}).size(), 10);
  EXPECT_EQ(latest(history, {.state = "failed", .key = "c", .most = 99}).size(), 1);
  Sqlite reader(folder / "history.db", Sqlite::Access::read);
  EXPECT_EQ(to_text(sum_jobs(reader, {.most = 9}, SumBy::user)),
            to_text(parse_json(R"([{"uid": 7, "jobs": 11, "failed": 1, "device_us": 20.0}])")));
}

TEST(History, ShowsAUserOnlyTheirOwnRowsAndKeepsNamesAsText) {
  const TemporaryFolder folder;
  History history(folder / "history.db");
  const std::string name = "x'); DROP TABLE runs; --";
  history.add(
      {{.id = history.next_id(), .name = name, .state = State::done, .device_us = 7.5}, "", 1000, {86'400'000'000}});
  history.add({{.id = history.next_id(), .failure = Failure{Code::bad_file, "gone"}}, "", 1001});
  EXPECT_EQ(latest(history, {.most = 10}).size(), 2);
  const json::array own = latest(history, {.uid = 1000, .most = 10});
  ASSERT_EQ(own.size(), 1);
  EXPECT_EQ(string_at(own[0], "name"), name);
  EXPECT_EQ(own[0].at("submitted_at"), "1970-01-02T00:00:00.000Z");
  EXPECT_EQ(latest(history, {.most = 1}).at(0).at("error_code"), "bad_file");
}

TEST(History, KeepsRowsWhileAnotherWriterHoldsTheDatabase) {
  const TemporaryFolder folder;
  History history(folder / "history.db");
  const std::int64_t id = history.next_id();
  Sqlite other(folder / "history.db", Sqlite::Access::write);
  other.run("BEGIN IMMEDIATE");
  history.add({{.id = id, .name = "late"}});
  EXPECT_THAT(error_of([&] { latest(history, {.most = 1}); }), testing::HasSubstr("locked"));
  other.roll_back();
  EXPECT_EQ(latest(history, {.most = 1}).at(0).at("name"), "late");
}

}  // namespace
}  // namespace fkq::test
