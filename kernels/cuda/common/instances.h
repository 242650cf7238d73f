// A kernel is compiled for each row of a table of shapes, and a plan names the row.
#pragma once

#include <array>
#include <utility>

namespace fkq::cuda {

/// What `make` gives for the row `number`, which it gets as a `std::integral_constant`. The table has `kCount` rows.
template <std::size_t kCount, class Make>
auto instance(std::size_t number, Make make) {
  const auto make_all = [&]<std::size_t... kNumbers>(std::index_sequence<kNumbers...>) {
    return std::array{make(std::integral_constant<std::size_t, kNumbers>())...};
  };
  return make_all(std::make_index_sequence<kCount>()).at(number);
}

}  // namespace fkq::cuda
