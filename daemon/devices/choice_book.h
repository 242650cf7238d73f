// The choices of one environment: the store, behind a cache.
#pragma once

#include "kernels/problem/lru_cache.h"
#include "store/tunings.h"

namespace fkq {

/// A store that fails costs no job: the failure is logged, and choices live on in the cache.
class ChoiceBook {
 public:
  ChoiceBook(TuningStore& store, Environment environment, std::vector<FamilyInfo> families);

  /// Null unless there is a choice, made with today's families and with at least `effort`.
  std::shared_ptr<const Choice> find(const std::string& bytes, Tune effort = Tune::off);
  /// Keeps an earlier choice that took more effort. Returns the one that now holds.
  std::shared_ptr<const Choice> put(const Problem& problem, const std::string& line, const Tuning& tuning);
  /// Stops using a choice whose plan no longer builds. The next one replaces it in the store.
  void distrust(const std::string& bytes);
  /// Rises whenever `find` may give another answer.
  [[nodiscard]] std::uint64_t revision() const { return revision_; }

  /// The candidates that no search of this problem may run.
  [[nodiscard]] std::vector<Candidate> bans(const std::string& bytes) const;
  void ban(const std::string& bytes, const Candidate& candidate);

  [[nodiscard]] const Environment& environment() const { return environment_; }
  [[nodiscard]] const std::vector<FamilyInfo>& families() const { return families_; }

 private:
  TuningStore& store_;
  Environment environment_;
  std::vector<FamilyInfo> families_;
  LruCache<std::shared_ptr<const Choice>> cache_;
  std::uint64_t revision_ = 0;
};

}  // namespace fkq
