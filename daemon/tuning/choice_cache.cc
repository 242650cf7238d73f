#include "daemon/tuning/choice_cache.h"

#include <algorithm>

#include <spdlog/spdlog.h>

#include "kernels/engine/outcome.h"
#include "kernels/problem/key.h"

namespace fkq {
namespace {

constexpr std::size_t kMostEarlierWinners = 4;
constexpr std::chrono::seconds kFirstRetry{1};
constexpr int kMostRetryDoublings = 10;

}  // namespace

std::optional<Choice> ChoiceCache::find_substitute(const std::string& bytes) const {
  const auto found = substitutes_.find(bytes);
  if (found == substitutes_.end()) return std::nullopt;
  const Choice& substitute = found->second;
  if (!substitute.is_current(families_) || is_banned(bytes, substitute.plan)) return std::nullopt;
  return substitute;
}

/// The stored choice if it may run or be checked, and otherwise its substitute.
std::optional<Choice> ChoiceCache::choose(const Problem& problem, const std::string& bytes) {
  auto stored = store_.find(environment_, bytes);
  const bool has_failed = stored && !stored->why_unused.empty();
  if (stored && (!stored->is_current(families_) || (has_failed && awaits_retry(bytes)))) return find_substitute(bytes);
  if (!has_failed) substitutes_.erase(bytes);
  if (!stored) return stored;
  // A stored choice can be banned: under other libraries, or if damage has restored an older one. It fails its check.
  if (is_forbidden(stored_bans(bytes), stored->plan)) stored->is_checked = false;
  if (stored->is_tuned()) return stored;
  const Loans present = loans(problem);
  stored->is_bucket_tuned = present.is_bucket_tuned;
  return stored->offered == present.stamp() ? stored : std::nullopt;
}

ChoicePtr ChoiceCache::look_up(const Problem& problem, const std::string& bytes) {
  if (const ChoicePtr* known = cache_.find(bytes)) return *known;
  try {
    auto choice = choose(problem, bytes);
    if (!choice) return cache_.put(bytes, nullptr);
    choice->is_outdated =
        choice->has_missed_a_plugin(problem, families_) || (choice->is_incomplete && !awaits_retry(bytes));
    return cache_.put(bytes, std::make_shared<const Choice>(*std::move(choice)));
  } catch (const std::exception& error) {
    spdlog::error("the choice for {} is unreadable: {}", key_of(bytes), error.what());
    retry_later(bytes);
    return cache_.put(bytes, nullptr);
  }
}

ChoicePtr ChoiceCache::find(const Problem& problem, const std::string& bytes, Tune effort) {
  const ChoicePtr choice = look_up(problem, bytes);
  return choice && can_run(*choice, effort) ? choice : nullptr;
}

Attempt ChoiceCache::attempt_for(const Problem& problem, Tune effort) {
  const auto known = [&](const Problem& wanted) {
    const ChoicePtr choice = look_up(wanted, canonical_bytes(wanted));
    return choice ? std::vector{choice} : std::vector<ChoicePtr>();
  };
  return next_attempt(problem, effort, known, effort == Tune::off ? loans(problem) : Loans());
}

Loans ChoiceCache::loans(const Problem& problem) const try {
  return loans_for(problem, environment_, families_, store_.related(environment_, problem));
} catch (const std::exception& error) {
  spdlog::error("the choices that {} could borrow are unreadable: {}", key_of(problem), error.what());
  return {};
}

bool ChoiceCache::has_room_for(const Problem& problem) const try {
  return store_.has_room_for(environment_, problem);
} catch (const std::exception&) {
  return false;
}

void ChoiceCache::add_calls(const std::string& bytes, double calls) try {
  store_.add_calls(environment_, {{key_of(bytes), calls}});
} catch (const std::exception& error) {
  spdlog::warn("the calls of {} are not stored: {}", key_of(bytes), error.what());
}

ChoicePtr ChoiceCache::remember(const std::string& bytes, Choice choice) {
  ++revision_;
  return cache_.put(bytes, std::make_shared<const Choice>(std::move(choice)));
}

ChoicePtr ChoiceCache::put(const Problem& problem, const std::string& line, const Tuning& tuning) {
  const std::string bytes = canonical_bytes(problem);
  const Choice& fresh = tuning.choice;
  ChoicePtr earlier = look_up(problem, bytes);
  if (earlier && takes_precedence(*earlier, fresh)) {
    if (!earlier->needs_check()) return earlier;
    if (fresh.searched()) substitutes_.insert_or_assign(bytes, fresh);
    return std::make_shared<const Choice>(fresh);
  }
  if (fresh.is_incomplete) retry_later(bytes);
  try {
    const auto stored = store_.find(environment_, bytes);
    const bool cannot_run = stored && (!earlier || !stored->is_current(families_) || !stored->why_unused.empty());
    if (cannot_run && outlasts(*stored, fresh, families_)) {
      const bool is_news = substitutes_.insert_or_assign(bytes, fresh).second;
      if (is_news && stored->is_pinned && stored->why_unused.empty()) {
        spdlog::warn("the pin of {} for {} has lapsed until its family or plugin is back", describe(stored->plan),
                     key_of(bytes));
      }
    } else {
      substitutes_.erase(bytes);
      store_.put(Record{problem, line, environment_, tuning});
      if (!fresh.searched()) store_.trim_range(environment_, problem);
    }
  } catch (const std::exception& error) {
    if (fresh.searched()) spdlog::error("the choice for {} is not on disk yet: {}", key_of(bytes), error.what());
  }
  if (fresh.searched()) forget_borrowers(problem);
  return remember(bytes, fresh);
}

/// The other sizes of the range look at the store again, where they may find a nearer plan to borrow.
void ChoiceCache::forget_borrowers(const Problem& problem) try {
  for (const std::string& bytes : store_.other_unsearched_problems(environment_, problem)) cache_.erase(bytes);
} catch (const std::exception&) {
  refresh();
}

/// Changes the stored choice, and keeps its evidence.
void ChoiceCache::rewrite(const Problem& problem, const Choice& choice) try {
  auto record = store_.read(environment_, key_of(problem));
  if (!record) return;
  std::vector<Candidate>& evidence = record->tuning.evidence;
  const auto chosen = std::ranges::find(evidence, describe(record->tuning.choice.plan), &Candidate::plan);
  if (chosen != evidence.end()) chosen->plan = describe(choice.plan);
  record->tuning.choice = choice;
  store_.put(*record);
} catch (const std::exception& error) {
  spdlog::error("the outcome of the check of {} is not on disk yet: {}", key_of(problem), error.what());
}

void ChoiceCache::confirm(const Problem& problem, Choice choice, const Tuning& answer) {
  const std::string bytes = canonical_bytes(problem);
  mark_checked(choice, answer);
  rewrite(problem, choice);
  substitutes_.erase(bytes);
  remember(bytes, std::move(choice));
}

void ChoiceCache::withdraw(const Problem& problem, const std::string& why, bool is_for_good) {
  const std::string bytes = canonical_bytes(problem);
  const ChoicePtr failed = look_up(problem, bytes);
  if (!failed) return;
  spdlog::warn("{} is not used for {}: {}", describe(failed->plan), key_of(bytes), why);
  const bool is_substitute = !failed->needs_check() && substitutes_.erase(bytes) > 0;
  if (!is_substitute) {
    Choice marked = *failed;
    marked.why_unused = why;
    marked.is_rejected = is_for_good;
    rewrite(problem, marked);
    if (!is_for_good) retry_later(bytes);
  }
  ++revision_;
  const auto substitute = find_substitute(bytes);
  cache_.put(bytes, substitute ? std::make_shared<const Choice>(*substitute) : nullptr);
}

void ChoiceCache::retry_later(const std::string& bytes) {
  Retry& retry = retries_.try_emplace(bytes, loop_).first->second;
  if (retry.timer.is_set()) return;
  retry.timer.set(kFirstRetry * (1 << std::min(retry.count++, kMostRetryDoublings)), [this] { refresh(); });
}

bool ChoiceCache::awaits_retry(const std::string& bytes) const {
  const auto retry = retries_.find(bytes);
  return retry != retries_.end() && retry->second.timer.is_set();
}

void ChoiceCache::retry_now() {
  if (retries_.empty()) return;
  retries_.clear();
  refresh();
}

void ChoiceCache::refresh() {
  ++revision_;
  cache_.clear();
}

void ChoiceCache::set_families(std::vector<FamilyInfo> families) {
  if (std::exchange(families_, families) != families) refresh();
}

std::vector<Plan> ChoiceCache::earlier_winners(const std::string& bytes) const try {
  const TuningStore::Page page = store_.list({.key = key_of(bytes),
                                              .environment = environment_.model,
                                              .standing = Standing::searched,
                                              .sort = SortBy::age,
                                              .most = kMostEarlierWinners});
  std::vector<Plan> plans(page.records.size());
  std::ranges::transform(page.records, plans.begin(),
                         [](const json::value& one) { return choice_from_json(one).plan; });
  return plans;
} catch (const std::exception& error) {
  spdlog::error("the earlier choices for {} are unreadable: {}", key_of(bytes), error.what());
  return {};
}

std::vector<Candidate> ChoiceCache::stored_bans(const std::string& bytes) const {
  std::vector<Candidate> all = store_.bans(environment_, bytes);
  std::ranges::move(store_.bans_elsewhere(environment_, bytes), std::back_inserter(all));
  return all;
}

std::vector<Candidate> ChoiceCache::bans(const std::string& bytes) const try {
  return stored_bans(bytes);
} catch (const std::exception& error) {
  spdlog::error("the bans for {} are unreadable: {}", key_of(bytes), error.what());
  return {};
}

bool ChoiceCache::is_banned(const std::string& bytes, const Plan& plan) const {
  return is_forbidden(bans(bytes), plan);
}

void ChoiceCache::ban(const std::string& bytes, const Candidate& candidate) try {
  spdlog::warn("{} for {} is {}", candidate.plan, key_of(bytes), candidate.rejected);
  store_.ban(environment_, bytes, candidate);
} catch (const std::exception& error) {
  spdlog::error("that ban is not on disk yet: {}", error.what());
}

}  // namespace fkq
