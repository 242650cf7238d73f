#include "cli/fkq/report/baseline.h"

namespace fkq {

Baseline Baseline::of(const Choice& choice) {
  if (const auto& library = choice.library) {
    const bool is_timed = library->rejected.empty() && library->time_us > 0;
    return {is_timed ? library->time_us : std::nullopt, true, library->is_wrong};
  }
  return choice.searched() ? Baseline{choice.default_us} : Baseline{};
}

}  // namespace fkq
