#include <gmock/gmock.h>

#include "kernels/problem/key.h"
#include "store/history.h"
#include "store/tunings.h"
#include "tests/support/jobs.h"

namespace fkq::test {
namespace {

Environment card(const char* libraries) { return {"H100", 132, libraries}; }

Tuning tuning_with(const char* family) {
  return {{.plan = {.kernel = {family, {{"tile", 3}}, "code"}}, .effort = Tune::now, .time_us = 7.1},
          {{.plan = "other", .rejected = "wrong"}}};
}

TEST(TuningStore, KeepsChoicesApartByEnvironmentAcrossARestart) {
  const TemporaryFolder folder;
  const Job job = job_of("'op':'gemm','a':[4,5],'b':[5,7]");
  const std::string bytes = canonical_bytes(job.work.problem);
  TuningStore(folder / "tunings").put(card("old"), job.work.problem, job.line, tuning_with("mma"));

  const TuningStore store(folder / "tunings");
  const Choice choice = store.find(card("old"), bytes).value_or(Choice{});
  EXPECT_EQ(describe(choice.plan), "mma(tile=3)");
  EXPECT_EQ(choice.plan.kernel.compiled, "code");
  EXPECT_EQ(choice.time_us, 7.1);
  EXPECT_FALSE(store.find(card("new"), bytes));
  EXPECT_EQ(store.list(key_of(bytes).substr(0, 4), "", 10, true).records.at(0).at("candidates").at(0).at("rejected"),
            "wrong");
}

TEST(TuningStore, PagesCoverEveryChoiceOnce) {
  const TemporaryFolder folder;
  TuningStore store(folder / "tunings");
  for (int rows = 1; rows <= 7; ++rows) {
    const Job job = job_of("'op':'gemm','b':[5,7],'a':[" + std::to_string(rows) + ",5]");
    store.put(card(""), job.work.problem, job.line, tuning_with("mma"));
  }
  std::multiset<std::string> keys;
  for (auto page = store.list("", "", 3, false);; page = store.list("", page.next, 3, false)) {
    for (const auto& record : page.records) keys.insert(string_at(record, "key"));
    if (page.next.empty()) break;
  }
  EXPECT_EQ(keys.size(), 7);
  EXPECT_EQ(std::set(keys.begin(), keys.end()).size(), 7);
}

TEST(History, ShowsAUserOnlyTheirOwnRowsAndKeepsNamesAsText) {
  const TemporaryFolder folder;
  History history(folder / "history.db");
  const std::string name = "x'); DROP TABLE runs; --";
  history.add(
      {{.id = history.next_id(), .name = name, .state = State::done, .device_us = 7.5}, "", 1000, 86'400'000'000});
  history.add({{.id = history.next_id(), .failure = Failure{Code::bad_file, "gone"}}, "", 1001});
  EXPECT_EQ(history.latest(10, std::nullopt).size(), 2);
  const json::array own = history.latest(10, 1000);
  ASSERT_EQ(own.size(), 1);
  EXPECT_EQ(string_at(own[0], "name"), name);
  EXPECT_EQ(own[0].at("submitted_at"), "1970-01-02T00:00:00.000Z");
  EXPECT_EQ(history.latest(1, std::nullopt).at(0).at("error_code"), "bad_file");
}

TEST(History, KeepsRowsWhileAnotherWriterHoldsTheDatabase) {
  const TemporaryFolder folder;
  History history(folder / "history.db");
  const std::int64_t id = history.next_id();
  Sqlite other(folder / "history.db", Sqlite::Access::write);
  other.run("BEGIN IMMEDIATE");
  history.add({{.id = id, .name = "late"}});
  EXPECT_THAT(error_of([&] { history.latest(1, std::nullopt); }), testing::HasSubstr("locked"));
  other.roll_back();
  EXPECT_EQ(history.latest(1, std::nullopt).at(0).at("name"), "late");
}

}  // namespace
}  // namespace fkq::test
