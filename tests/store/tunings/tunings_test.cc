#include "store/tunings/tunings.h"

#include <thread>

#include <gmock/gmock.h>

#include "kernels/problem/key.h"
#include "tests/support/jobs.h"

namespace fkq::test {
namespace {

Environment card(const char* libraries) { return {"H100", 132, libraries}; }

Tuning tuning_with(const char* family) {
  return {{.plan = {.kernel = {family, {{"tile", 3}}, "code"}}, .effort = Tune::now, .time_us = 7.1, .default_us = 7.1},
          {{.plan = "other", .rejected = "wrong"}}};
}

Record record_for(int rows, const Tuning& tuning, const char* libraries = "") {
  const Job job = job_of("'op':'gemm','b':[5,7],'a':[" + std::to_string(rows) + ",5]");
  return {job.work.problem, job.line, card(libraries), tuning};
}

std::vector<std::string> problems_in(const TuningStore& store, const TuningQuery& query) {
  std::vector<std::string> problems;
  for (const json::value& record : store.list(query).records)
    problems.push_back(string_at(record, "problem").substr(10, 5));
  return problems;
}

TEST(TuningStore, KeepsChoicesApartByEnvironmentAcrossARestart) {
  const TemporaryFolder folder;
  const Job job = job_of("'op':'gemm','a':[4,5],'b':[5,7]");
  const std::string bytes = canonical_bytes(job.work.problem);
  TuningStore(folder / "tunings").put(record_for(4, tuning_with("mma"), "old"));

  const TuningStore store(folder / "tunings");
  const Choice choice = store.find(card("old"), bytes).value_or(Choice{});
  EXPECT_EQ(describe(choice.plan), "mma(tile=3)");
  EXPECT_EQ(choice.plan.kernel.compiled, "code");
  EXPECT_EQ(choice.time_us, 7.1);
  EXPECT_FALSE(store.find(card("new"), bytes));
  EXPECT_EQ(store.list({.key = key_of(bytes).substr(0, 4), .with_evidence = true})
                .records.at(0)
                .at("candidates")
                .at(0)
                .at("rejected"),
            "wrong");
}

TEST(TuningStore, PagesCoverEveryChoiceOnce) {
  const TemporaryFolder folder;
  TuningStore store(folder / "tunings");
  for (int rows = 1; rows <= 7; ++rows) store.put(record_for(rows, tuning_with("mma")));
  for (const std::optional<SortBy> sort : {std::optional<SortBy>(), std::optional(SortBy::time)}) {
    std::multiset<std::string> keys;
    TuningQuery query{.sort = sort, .most = 3};
    do {
      const auto page = store.list(query);
      for (const auto& record : page.records) keys.insert(string_at(record, "key"));
      query.start = page.next;
    } while (!query.start.empty());
    EXPECT_EQ(keys.size(), 7);
    EXPECT_EQ(std::set(keys.begin(), keys.end()).size(), 7);
  }
}

TEST(TuningStore, APluginsSettingsAreNotTakenForAChoicesFields) {
  const TemporaryFolder folder;
  TuningStore store(folder / "tunings");
  Tuning odd = tuning_with("odd");
  odd.choice.plan.kernel.settings = {{"calls", 900}, {"library", 1}, {"time_us", 900}, {"finish", 1}};
  odd.choice.library = {.plan = "a \"}\" b", .time_us = 71};
  Tuning plain = tuning_with("mma");
  plain.choice.default_us = 14.2;
  store.put(record_for(1, odd));
  store.put(record_for(2, plain));
  store.weigh({{key_of(record_for(2, plain).problem), 5}});
  store.put(record_for(2, plain));
  EXPECT_THAT(problems_in(store, {.sort = SortBy::calls}), testing::ElementsAre("2x7x5", "1x7x5"));
  EXPECT_THAT(problems_in(store, {.sort = SortBy::gain}), testing::ElementsAre("1x7x5", "2x7x5"));
  EXPECT_THAT(problems_in(store, {.sort = SortBy::gain, .is_reversed = true}), testing::ElementsAre("2x7x5", "1x7x5"));
}

TEST(TuningStore, PruningSparesPins) {
  const TemporaryFolder folder;
  TuningStore store(folder / "tunings");
  for (int rows = 1; rows <= 4; ++rows) {
    Tuning tuning = tuning_with("mma");
    tuning.choice.chosen_at = rows;
    tuning.choice.is_pinned = rows == 1;
    store.put(record_for(rows, tuning));
  }
  store.prune(2);
  EXPECT_THAT(problems_in(store, {.sort = SortBy::problem}), testing::ElementsAre("1x7x5", "4x7x5"));
}

TEST(TuningStore, PruningSparesPinsThatAreMadeWhileItRuns) {
  constexpr int kChoices = 1500;
  constexpr int kPins = 20;
  const TemporaryFolder folder;
  TuningStore store(folder / "tunings");
  std::vector<Record> records;
  for (int rows = 1; rows <= kChoices; ++rows) {
    records.push_back(record_for(rows, tuning_with("mma")));
    records.back().tuning.choice.chosen_at = rows;
  }
  store.put(records);
  const std::span<Record> pins = std::span(records).last(kPins + 1).first(kPins);
  for (Record& pin : pins) pin.tuning.choice.is_pinned = true;

  std::thread pruner([&] { store.prune(1); });
  // The oldest goes first, once all that are to go have been chosen.
  while (store.find(card(""), canonical_bytes(records.front().problem))) std::this_thread::yield();
  store.put(pins);
  pruner.join();
  EXPECT_EQ(store.list({.standing = Standing::pinned}).records.size(), kPins);
}

}  // namespace
}  // namespace fkq::test
