// CSV by RFC 4180, which a spreadsheet can open without running or changing any of it.
#include <charconv>

#include "cli/fkq/output/table.h"

namespace fkq {
namespace {

bool looks_like_formula(std::string_view text) {
  // Some spreadsheets trim a cell first.
  const std::size_t first = text.find_first_not_of(' ');
  return first != std::string_view::npos && text.find_first_of("=+-@\t\r\n") == first;
}

/// As one key in some hundreds does: 1234e56789012345.
bool looks_like_number(std::string_view text) {
  double number = 0;
  return !text.empty() && std::from_chars(text.begin(), text.end(), number).ptr == text.end();
}

std::string text_cell(std::string text) {
  if (looks_like_formula(text) || looks_like_number(text)) text.insert(text.begin(), '\'');
  // A semicolon or a tab starts a new cell in some locales, and that could be a formula.
  if (text.find_first_of("\",;\t\r\n") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

}  // namespace

std::string csv_line(const json::value& row, const Row& columns) {
  std::string line;
  for (const std::string& column : columns) {
    if (&column != columns.data()) line += ',';
    const json::value* const value = row.as_object().if_contains(column);
    if (value == nullptr || value->is_null()) continue;
    line += value->is_string() ? text_cell(printable(std::string(value->get_string()), "\t\r\n")) : to_text(*value);
  }
  return line + "\r\n";
}

}  // namespace fkq
