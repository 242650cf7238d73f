// JSON as fkq reads and writes it. Boost.JSON 1.81 reads some doubles inexactly and prints 7.1 as 7.1E0.
#pragma once

#include <string>
#include <string_view>

#include <boost/json/value.hpp>

namespace fkq {

namespace json = boost::json;

/// Reads one value, allowing comments and trailing commas. A key given twice is refused.
/// Messages count lines from `first_line`.
json::value parse_json(std::string_view text, int first_line = 1);

/// One line, with every number in its shortest exact form.
std::string to_text(const json::value& value);

/// A value as a message would mention it: itself if short, else its kind.
std::string mention(const json::value& value);

/// Null unless `object` is an object that has `key`.
inline const json::value& member_or_null(const json::value& object, std::string_view key) {
  static const json::value kNull;
  return object.is_object() && object.get_object().contains(key) ? object.at(key) : kNull;
}

inline std::string string_at(const json::value& object, std::string_view key) {
  return std::string(object.at(key).as_string());
}

template <class Number = double>
Number number_at(const json::value& object, std::string_view key) {
  return object.at(key).to_number<Number>();
}

template <class Range>
json::array to_array(const Range& range) {
  return json::array(range.begin(), range.end());
}

}  // namespace fkq
