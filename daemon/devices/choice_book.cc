#include "daemon/devices/choice_book.h"

#include <spdlog/spdlog.h>

#include "kernels/problem/key.h"

namespace fkq {
namespace {

constexpr std::size_t kCachedChoices = 4096;

}  // namespace

ChoiceBook::ChoiceBook(TuningStore& store, Environment environment, std::vector<FamilyInfo> families)
    : store_(store), environment_(std::move(environment)), families_(std::move(families)), cache_(kCachedChoices) {}

std::shared_ptr<const Choice> ChoiceBook::find(const std::string& bytes, Tune effort) {
  auto* choice = cache_.find(bytes);
  if (choice == nullptr) {
    choice = &cache_.put(bytes, nullptr);
    try {
      if (auto stored = store_.find(environment_, bytes); stored && stored->is_current(families_)) {
        *choice = std::make_shared<const Choice>(*std::move(stored));
      }
    } catch (const std::exception& error) {
      spdlog::error("the choice for {} is unreadable: {}", key_of(bytes), error.what());
    }
  }
  return *choice && (*choice)->effort >= effort ? *choice : nullptr;
}

std::shared_ptr<const Choice> ChoiceBook::put(const Problem& problem, const std::string& line, const Tuning& tuning) {
  const std::string bytes = canonical_bytes(problem);
  if (auto earlier = find(bytes); earlier && earlier->effort > tuning.choice.effort) return earlier;
  try {
    store_.put(environment_, problem, line, tuning);
  } catch (const std::exception& error) {
    if (tuning.choice.searched())
      spdlog::error("the choice for {} is not on disk yet: {}", key_of(bytes), error.what());
  }
  ++revision_;
  return cache_.put(bytes, std::make_shared<const Choice>(tuning.choice));
}

void ChoiceBook::distrust(const std::string& bytes) {
  ++revision_;
  cache_.put(bytes, nullptr);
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
