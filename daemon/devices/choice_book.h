// The choices of one environment: the store, behind a cache.
#pragma once

#include "kernels/problem/lru_cache.h"
#include "store/tunings.h"

namespace fkq {

/// A store that fails costs no job: the failure is logged, and choices live on in the cache.
class ChoiceBook {
 public:
  using ChoicePtr = std::shared_ptr<const Choice>;

  ChoiceBook(TuningStore& store, Environment environment, std::vector<FamilyInfo> families);

  /// Null unless there is a checked choice, made with today's families, that satisfies `effort`. `bytes` are the
  /// problem's.
  ChoicePtr find(const Problem& problem, const std::string& bytes, Tune effort = Tune::off);
  /// One that `find` would give, if only it had been checked.
  ChoicePtr find_unchecked(const Problem& problem, const std::string& bytes, Tune effort);
  /// Keeps a pin, and an earlier choice that took more effort. A tuned choice that has lapsed stays in the store until
  /// a search replaces it. Returns the one to run.
  ChoicePtr put(const Problem& problem, const std::string& line, const Tuning& tuning);
  /// For an unchecked choice whose plan has now passed, as `checked`.
  ChoicePtr confirm(const Problem& problem, Choice choice, const Plan& checked);
  /// Stops using a choice whose plan no longer builds. The next one replaces it in the store.
  void distrust(const std::string& bytes);
  /// For when the store has been changed past this book.
  void refresh();
  /// Rises whenever `find` may give another answer.
  [[nodiscard]] std::uint64_t revision() const { return revision_; }

  /// The latest searched plans of a problem on this model of device, with any libraries.
  [[nodiscard]] std::vector<Plan> veterans(const std::string& bytes) const;
  /// The candidates that no search of this problem may run.
  [[nodiscard]] std::vector<Candidate> bans(const std::string& bytes) const;
  void ban(const std::string& bytes, const Candidate& candidate);

  [[nodiscard]] const Environment& environment() const { return environment_; }
  [[nodiscard]] const std::vector<FamilyInfo>& families() const { return families_; }
  void set_families(std::vector<FamilyInfo> families);

 private:
  ChoicePtr look_up(const Problem& problem, const std::string& bytes);

  TuningStore& store_;
  Environment environment_;
  std::vector<FamilyInfo> families_;
  LruCache<ChoicePtr> cache_;
  std::uint64_t revision_ = 0;
};

}  // namespace fkq
