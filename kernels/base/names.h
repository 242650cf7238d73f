// The words by which users know our enumerations.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/base/activation.h"
#include "kernels/base/error.h"

namespace fkq {

/// One entry for each value of an enumeration, in order: its name, then its aliases, separated by spaces.
using Spellings = std::span<const std::string_view>;

Spellings spellings(DType);
Spellings spellings(Activation);
Spellings spellings(Order);
Spellings spellings(Sparse);
Spellings spellings(Layout);
Spellings spellings(Tune);
Spellings spellings(Code);

/// Lower case, with `_` for `-`: the form in which names and keys are compared.
std::string fold_spelling(std::string_view word);

/// The one of `known` that takes the fewest edits to reach from `word`.
std::string_view nearest(std::string_view word, const std::vector<std::string_view>& known);

/// Where `word` stands in `table`. Refuses an unknown word, naming `key` and the words that would do.
std::size_t find_spelling(Spellings table, std::string_view key, std::string_view word);

template <class Enum>
std::string_view name_of(Enum value) {
  const std::string_view entry = spellings(value)[static_cast<std::size_t>(value)];
  return entry.substr(0, entry.find(' '));
}

template <class Enum>
Enum parse_name(std::string_view key, std::string_view word) {
  return static_cast<Enum>(find_spelling(spellings(Enum{}), key, word));
}

/// "a, b or c": every name but that of `omitted`.
std::string list_names(Spellings table, std::size_t omitted);

template <class Enum>
std::string names_except(Enum omitted) {
  return list_names(spellings(omitted), static_cast<std::size_t>(omitted));
}

}  // namespace fkq
