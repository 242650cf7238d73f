#include "daemon/devices/choice_book.h"

#include <algorithm>

#include <spdlog/spdlog.h>

#include "kernels/problem/key.h"

namespace fkq {
namespace {

constexpr std::size_t kCachedChoices = 4096;
constexpr std::size_t kMostVeterans = 4;

}  // namespace

ChoiceBook::ChoiceBook(TuningStore& store, Environment environment, std::vector<FamilyInfo> families)
    : store_(store), environment_(std::move(environment)), families_(std::move(families)), cache_(kCachedChoices) {}

ChoiceBook::ChoicePtr ChoiceBook::look_up(const Problem& problem, const std::string& bytes) {
  if (const ChoicePtr* known = cache_.find(bytes)) return *known;
  try {
    if (auto stored = store_.find(environment_, bytes); stored && stored->is_current(families_)) {
      stored->is_outdated = stored->has_missed_a_plugin(problem, families_);
      return cache_.put(bytes, std::make_shared<const Choice>(*std::move(stored)));
    }
  } catch (const std::exception& error) {
    spdlog::error("the choice for {} is unreadable: {}", key_of(bytes), error.what());
  }
  return cache_.put(bytes, nullptr);
}

ChoiceBook::ChoicePtr ChoiceBook::find(const Problem& problem, const std::string& bytes, Tune effort) {
  const ChoicePtr choice = look_up(problem, bytes);
  return choice && choice->is_checked && choice->satisfies(effort) ? choice : nullptr;
}

ChoiceBook::ChoicePtr ChoiceBook::find_unchecked(const Problem& problem, const std::string& bytes, Tune effort) {
  const ChoicePtr choice = look_up(problem, bytes);
  return choice && !choice->is_checked && choice->satisfies(effort) && choice->may_serve(problem) ? choice : nullptr;
}

ChoiceBook::ChoicePtr ChoiceBook::put(const Problem& problem, const std::string& line, const Tuning& tuning) {
  const std::string bytes = canonical_bytes(problem);
  const auto fresh = std::make_shared<const Choice>(tuning.choice);
  if (const ChoicePtr earlier = look_up(problem, bytes)) {
    const bool took_more = earlier->effort > fresh->effort && !(earlier->is_outdated && fresh->searched());
    if (earlier->is_pinned || took_more) return earlier->is_checked ? earlier : fresh;
  }
  try {
    const auto stored = store_.find(environment_, bytes);
    const bool has_lapsed = stored && stored->is_tuned() && !stored->is_current(families_);
    if (has_lapsed && stored->is_pinned)
      spdlog::warn("the pin of {} for {} has lapsed: a family or plugin has changed", describe(stored->plan),
                   key_of(bytes));
    if (!has_lapsed || fresh->searched()) store_.put(Record{problem, line, environment_, tuning});
  } catch (const std::exception& error) {
    if (fresh->searched()) spdlog::error("the choice for {} is not on disk yet: {}", key_of(bytes), error.what());
  }
  ++revision_;
  return cache_.put(bytes, fresh);
}

ChoiceBook::ChoicePtr ChoiceBook::confirm(const Problem& problem, Choice choice, const Plan& checked) {
  choice.plan = checked;
  choice.is_checked = true;
  try {
    if (auto record = store_.read(environment_, key_of(problem))) {
      record->tuning.choice = choice;
      store_.put(*record);
    }
  } catch (const std::exception& error) {
    spdlog::error("that {} has passed the check is not on disk yet: {}", key_of(problem), error.what());
  }
  ++revision_;
  return cache_.put(canonical_bytes(problem), std::make_shared<const Choice>(std::move(choice)));
}

void ChoiceBook::refresh() {
  ++revision_;
  cache_.clear();
}

void ChoiceBook::set_families(std::vector<FamilyInfo> families) {
  if (std::exchange(families_, families) != families) refresh();
}

void ChoiceBook::distrust(const std::string& bytes) {
  ++revision_;
  cache_.put(bytes, nullptr);
}

std::vector<Plan> ChoiceBook::veterans(const std::string& bytes) const try {
  const TuningStore::Page page = store_.list({.key = key_of(bytes),
                                              .environment = environment_.model,
                                              .standing = Standing::searched,
                                              .sort = SortBy::age,
                                              .most = kMostVeterans});
  std::vector<Plan> plans(page.records.size());
  std::ranges::transform(page.records, plans.begin(),
                         [](const json::value& one) { return choice_from_json(one).plan; });
  return plans;
} catch (const std::exception& error) {
  spdlog::error("the earlier choices for {} are unreadable: {}", key_of(bytes), error.what());
  return {};
}

std::vector<Candidate> ChoiceBook::bans(const std::string& bytes) const try {
  return store_.bans(environment_, bytes);
} catch (const std::exception& error) {
  spdlog::error("the bans for {} are unreadable: {}", key_of(bytes), error.what());
  return {};
}

void ChoiceBook::ban(const std::string& bytes, const Candidate& candidate) try {
  spdlog::warn("{} for {} is {}", candidate.plan, key_of(bytes), candidate.rejected);
  store_.ban(environment_, bytes, candidate);
} catch (const std::exception& error) {
  spdlog::error("that ban is not on disk yet: {}", error.what());
}

}  // namespace fkq
