// The choices of one environment: the store, behind a cache.
#pragma once

#include <map>

#include "daemon/io/event_loop.h"
#include "kernels/base/lru_cache.h"
#include "kernels/engine/lookup.h"
#include "store/tunings/tunings.h"

namespace fkq {

/// A store that fails costs no job: the failure is logged, and choices live on in the cache.
///
/// Nothing here replaces a pin in the store, or a searched choice whose failure may pass. While one of those cannot
/// run, the problem has a substitute, which is kept in memory. What failed is tried again after pauses that double.
class ChoiceCache {
 public:
  ChoiceCache(EventLoop& loop, TuningStore& store, Environment environment, std::vector<FamilyInfo> families)
      : loop_(loop), store_(store), environment_(std::move(environment)), families_(std::move(families)) {}

  /// The problem's choice or its substitute. Null if there is none, or it has lapsed. `bytes` are the problem's.
  ChoicePtr look_up(const Problem& problem, const std::string& bytes);
  /// The same, if it `can_run`.
  ChoicePtr find(const Problem& problem, const std::string& bytes, Tune effort = Tune::off);
  /// What to ask of the search, for a problem for which `find` has nothing.
  Attempt attempt_for(const Problem& problem, Tune effort);
  [[nodiscard]] Loans loans(const Problem& problem) const;
  /// Whether an unsearched choice for the problem would displace none of another size from the store.
  [[nodiscard]] bool has_room_for(const Problem& problem) const;
  void add_calls(const std::string& bytes, double calls);
  /// Keeps an earlier choice that took more effort. A searched choice that has lapsed stays in the store until a search
  /// replaces it. Returns the one to run.
  ChoicePtr put(const Problem& problem, const std::string& line, const Tuning& tuning);
  /// For an unchecked choice whose plan has now passed as the hint.
  void confirm(const Problem& problem, Choice choice, const Tuning& answer);
  /// Stops using the problem's choice, since its plan has failed. It lapses, or else is checked again after a pause.
  void withdraw(const Problem& problem, const std::string& why, bool is_for_good = false);
  /// Ends the pauses, so that whatever has failed is tried again for its next job.
  void retry_now();
  /// For when the store has been changed other than through this cache.
  void refresh();
  /// Rises whenever `find` may give another answer.
  [[nodiscard]] std::uint64_t revision() const { return revision_; }

  /// The latest searched plans of a problem on this model of device, with any libraries.
  [[nodiscard]] std::vector<Plan> earlier_winners(const std::string& bytes) const;
  /// The candidates that no search of this problem may run. A person's bans hold under any libraries.
  [[nodiscard]] std::vector<Candidate> bans(const std::string& bytes) const;
  [[nodiscard]] bool is_banned(const std::string& bytes, const Plan& plan) const;
  void ban(const std::string& bytes, const Candidate& candidate);

  [[nodiscard]] const Environment& environment() const { return environment_; }
  [[nodiscard]] const std::vector<FamilyInfo>& families() const { return families_; }
  void set_families(std::vector<FamilyInfo> families);

 private:
  static constexpr std::size_t kCachedChoices = 4096;

  /// When a problem's failed plan, or its incomplete search, is next tried.
  struct Retry {
    explicit Retry(EventLoop& loop) : timer(loop) {}

    Timer timer;
    int count = 0;
  };

  /// Unlike `bans`, it fails if they cannot be read.
  [[nodiscard]] std::vector<Candidate> stored_bans(const std::string& bytes) const;
  [[nodiscard]] std::optional<Choice> find_substitute(const std::string& bytes) const;
  [[nodiscard]] std::optional<Choice> choose(const Problem& problem, const std::string& bytes);
  ChoicePtr remember(const std::string& bytes, Choice choice);
  void forget_borrowers(const Problem& problem);
  void rewrite(const Problem& problem, const Choice& choice);
  void retry_later(const std::string& bytes);
  [[nodiscard]] bool awaits_retry(const std::string& bytes) const;

  EventLoop& loop_;
  TuningStore& store_;
  Environment environment_;
  std::vector<FamilyInfo> families_;
  LruCache<ChoicePtr> cache_{kCachedChoices};
  /// Both are by the problems' bytes.
  std::map<std::string, Choice> substitutes_;
  std::map<std::string, Retry> retries_;
  std::uint64_t revision_ = 0;
};

}  // namespace fkq
