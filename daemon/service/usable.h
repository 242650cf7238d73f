// Which stored choices the devices could run.
#pragma once

#include <algorithm>

#include "daemon/devices/device_pool.h"

namespace fkq {

/// A copy of what the devices have now, for use on any thread.
class Usable {
 public:
  explicit Usable(const DevicePool& pool) {
    for (const ChoiceBook& book : pool.books_in_use()) books_.emplace_back(book.environment(), book.families());
  }

  [[nodiscard]] bool has(const Environment& environment) const {
    return std::ranges::any_of(books_, [&](const auto& book) { return book.first == environment; });
  }

  bool operator()(const Environment& environment, const Choice& choice) const {
    return std::ranges::any_of(
        books_, [&](const auto& book) { return book.first == environment && choice.is_current(book.second); });
  }

 private:
  std::vector<std::pair<Environment, std::vector<FamilyInfo>>> books_;
};

}  // namespace fkq
