#include "kernels/base/json.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <set>
#include <vector>

#include <boost/json/basic_parser_impl.hpp>
#include <boost/json/serialize.hpp>
#include <boost/json/value_stack.hpp>

#include "kernels/base/error.h"

namespace fkq {
namespace {

/// Builds a value as Boost's own parser does, but converts doubles exactly and notices repeated keys.
struct Builder {
  using Status = boost::system::error_code;
  using Text = json::string_view;

  // The parser asks for these names.
  // NOLINTBEGIN(readability-identifier-naming)
  static constexpr std::size_t max_object_size = json::object::max_size();
  static constexpr std::size_t max_array_size = json::array::max_size();
  static constexpr std::size_t max_key_size = json::string::max_size();
  static constexpr std::size_t max_string_size = json::string::max_size();
  // NOLINTEND(readability-identifier-naming)

  json::value_stack stack;
  std::string partial;
  std::vector<std::set<std::string>> keys;
  std::string repeated_key;

  std::string whole(Text last) { return std::exchange(partial, {}).append(last); }
  bool add_part(Text part) {
    partial.append(part);
    return true;
  }

  bool on_document_begin(Status&) {
    stack.reset();
    return true;
  }
  static bool on_document_end(Status&) { return true; }
  bool on_object_begin(Status&) {
    keys.emplace_back();
    return true;
  }
  bool on_object_end(std::size_t size, Status&) {
    keys.pop_back();
    stack.push_object(size);
    return true;
  }
  static bool on_array_begin(Status&) { return true; }
  bool on_array_end(std::size_t size, Status&) {
    stack.push_array(size);
    return true;
  }
  bool on_key_part(Text part, std::size_t, Status&) { return add_part(part); }
  bool on_string_part(Text part, std::size_t, Status&) { return add_part(part); }
  bool on_number_part(Text part, Status&) { return add_part(part); }
  bool on_string(Text last, std::size_t, Status&) {
    stack.push_string(whole(last));
    return true;
  }
  bool on_int64(std::int64_t value, Text, Status&) {
    partial.clear();
    stack.push_int64(value);
    return true;
  }
  bool on_uint64(std::uint64_t value, Text, Status&) {
    partial.clear();
    stack.push_uint64(value);
    return true;
  }
  /// Boost's own `value` stands only for a number that is out of range.
  bool on_double(double value, Text last, Status&) {
    const std::string text = whole(last);
    std::from_chars(text.data(), text.data() + text.size(), value);
    stack.push_double(value);
    return true;
  }
  bool on_bool(bool value, Status&) {
    stack.push_bool(value);
    return true;
  }
  bool on_null(Status&) {
    stack.push_null();
    return true;
  }
  static bool on_comment_part(Text, Status&) { return true; }
  static bool on_comment(Text, Status&) { return true; }

  bool on_key(Text last, std::size_t, Status& status) {
    const std::string key = whole(last);
    stack.push_key(key);
    if (keys.back().insert(key).second) return true;
    repeated_key = key;
    status = json::error::syntax;
    return false;
  }
};

void append_text(const json::value& value, std::string& text) {
  const char* separator = "";
  if (const auto* array = value.if_array()) {
    text += '[';
    for (const auto& item : *array) append_text(item, text += std::exchange(separator, ", "));
    text += ']';
  } else if (const auto* object = value.if_object()) {
    text += '{';
    for (const auto& item : *object) {
      text.append(std::exchange(separator, ", ")).append(json::serialize(item.key())).append(": ");
      append_text(item.value(), text);
    }
    text += '}';
  } else if (const auto* number = value.if_double()) {
    text += std::isfinite(*number) ? fmt::format("{}", *number) : "null";
  } else {
    text += json::serialize(value);
  }
}

}  // namespace

json::value parse_json(std::string_view text, int first_line) {
  json::parse_options options;
  options.allow_comments = options.allow_trailing_commas = true;
  json::basic_parser<Builder> parser(options);
  Builder::Status status;
  // After a comment that is never closed, Boost.JSON 1.81 claims more bytes than there are.
  const std::size_t used = std::min(parser.write_some(false, text.data(), text.size(), status), text.size());
  if (!status && used == text.size()) return parser.handler().stack.release();

  const std::size_t place = std::min(used, text.find_last_not_of(" \t\r\n"));
  const auto line = first_line + std::ranges::count(text.substr(0, place), '\n');
  if (const std::string& key = parser.handler().repeated_key; !key.empty()) {
    fail(Code::invalid_job, "line {}: the key \"{:.64}\" is given twice", line, key);
  }
  if (used < text.size() && static_cast<unsigned char>(text[used]) >= 0x80) {
    fail(Code::invalid_job, "line {}: the text is not UTF-8, or has a typographic quote where a plain one belongs",
         line);
  }
  std::string near(text.substr(used, std::min<std::size_t>(24, text.find_first_of("\r\n", used) - used)));
  std::ranges::replace_if(near, [](char letter) { return letter < ' ' || letter > '~'; }, '?');
  fail(Code::invalid_job, "line {}: not valid JSON: {}{}", line, status ? status.message() : "text after the value",
       near.empty() ? "" : " at '" + near + "'");
}

std::string to_text(const json::value& value) {
  std::string text;
  append_text(value, text);
  return text;
}

std::string mention(const json::value& value) {
  if (value.is_object()) return "an object";
  if (value.is_double() && !std::isfinite(value.get_double())) return "infinite";
  std::string text = to_text(value);
  if (text.size() <= 80 && text.find('{') == std::string::npos) return text;
  return value.is_array() ? fmt::format("a list of {}", value.get_array().size()) : "a long string";
}

}  // namespace fkq
