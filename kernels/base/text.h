// What every reader of text needs.
#pragma once

#include <charconv>
#include <optional>
#include <string_view>

namespace fkq {

/// UTF-8's byte order mark. Files that were joined by `cat` have it in their midst.
inline constexpr std::string_view kBom = "\xef\xbb\xbf";

inline bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

inline std::string_view trimmed(std::string_view text) {
  const auto is_blank = [](char letter) { return letter == ' ' || letter == '\t' || letter == '\r'; };
  while (!text.empty() && is_blank(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_blank(text.back())) text.remove_suffix(1);
  return text;
}

/// A line without a BOM, and without the blanks round it.
inline std::string_view tidied(std::string_view line) {
  return trimmed(line.substr(line.starts_with(kBom) ? kBom.size() : 0));
}

/// Nothing unless the whole of `word` is such a number.
template <class Number>
std::optional<Number> parse_number(std::string_view word) {
  Number number = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
  return error == std::errc() && end == word.data() + word.size() ? std::optional(number) : std::nullopt;
}

}  // namespace fkq
