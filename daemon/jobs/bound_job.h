// A job that has been parsed and tied to its user's tensors, ready to be submitted any number of times.
#pragma once

#include "daemon/jobs/recipe.h"
#include "kernels/base/lru_cache.h"

namespace fkq {

/// Jobs that differ only in their resident tensors' names share one recipe. So however many jobs clients have prepared,
/// little more than those names is out of the cache when one is submitted.
using RecipeBook = LruCache<RecipePtr>;

struct BoundJob {
  /// Refuses what `Recipe` does.
  BoundJob(const json::value& job, const Recipe::Scope& scope, RecipeBook& book);

  /// False once a tensor that it reads has another shape or type, or is gone, so that it must be parsed again.
  [[nodiscard]] bool is_current() const;

  RecipePtr recipe;
  /// For each role: null unless it is resident.
  std::array<NamePtr, kRoleCount> reads;
  /// For each output part: null until it is first written, and empty unless it is resident.
  boost::container::small_vector<NamePtr, 1> writes;
  std::vector<std::string> written_names;
};

}  // namespace fkq
