#include "store/damage.h"

#include <fmt/chrono.h>
#include <spdlog/spdlog.h>

namespace fkq {

void move_aside(const std::filesystem::path& path, const Damage& damage, const std::vector<std::string>& suffixes) {
  const std::string stem = fmt::format("{}.damaged-{:%Y%m%dT%H%M%S}", path.string(), fmt::gmtime(std::time(nullptr)));
  std::string aside = stem;
  for (int copy = 2; std::filesystem::exists(aside); ++copy) aside = fmt::format("{}-{}", stem, copy);
  for (const std::string& suffix : suffixes) {
    if (std::filesystem::exists(path.string() + suffix))
      std::filesystem::rename(path.string() + suffix, aside + suffix);
  }
  std::filesystem::rename(path, aside);
  spdlog::error("{} is damaged, so it was moved to {}: {}", path.string(), aside, damage.what());
}

}  // namespace fkq
