#include "kernels/base/fields.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>

#include <fmt/format.h>

namespace fkq {

std::int64_t to_integer(std::string_view key, const json::value& value, std::int64_t least, std::int64_t most) {
  boost::system::error_code inexact;
  const auto number = value.to_number<std::int64_t>(inexact);
  if (inexact) refuse("{} has {}, but needs a whole number from {} to {}", key, mention(value), least, most);
  if (number < least) refuse("{} has {}, but must be at least {}", key, number, least);
  if (number > most) refuse("{} has {}, but must be at most {}", key, number, most);
  return number;
}

Dims to_shape(std::string_view key, const json::value& value) {
  if (!value.is_array()) refuse("{} is {}, but must be a list of sizes", key, mention(value));
  Dims shape;
  for (const auto& size : value.get_array()) {
    if (size.is_array()) refuse("{} is a nested list: give a shape, or put the numbers under the key \"values\"", key);
    shape.push_back(to_integer(key, size, 0, kMostElements));
  }
  require_countable(key, shape);
  return shape;
}

void require_countable(std::string_view key, const Dims& shape) {
  if (shape.size() > kMostAxes) refuse("{} has rank {}, but the highest is {}", key, shape.size(), kMostAxes);
  double elements = 1;
  for (const std::int64_t size : shape) elements *= static_cast<double>(std::max<std::int64_t>(size, 1));
  if (elements > static_cast<double>(kMostElements)) {
    refuse("{} has shape [{}], which is too large for any device", key, fmt::join(shape, ", "));
  }
}

Fields::Fields(const json::object& object, std::string_view owner)
    : prefix_(owner.empty() ? "" : std::string(owner) + ".") {
  for (const auto& item : object) {
    if (item.value().is_null()) continue;
    const std::string key = fold_spelling(item.key());
    if (!object_.emplace(key, item.value()).second) refuse("the key \"{:.64}\" is given twice", path(key));
  }
}

void Fields::allow_only(const std::vector<std::string_view>& known) const {
  for (const auto& item : object_) {
    const std::string_view key = item.key();
    if (std::ranges::find(known, key) == known.end()) {
      refuse(R"(unknown key "{:.64}"; the nearest known one is "{}")", path(key), nearest(key, known));
    }
  }
}

bool Fields::flag(std::string_view key) const {
  const auto* value = find(key);
  if (value == nullptr) return false;
  if (!value->is_bool()) refuse("{} is {}, but must be true or false", path(key), mention(*value));
  return value->get_bool();
}

std::optional<double> Fields::number(std::string_view key) const {
  const auto* value = find(key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_number() || !std::isfinite(value->to_number<double>())) {
    refuse("{} is {}, but must be a finite number", path(key), mention(*value));
  }
  return value->to_number<double>();
}

std::optional<std::int64_t> Fields::integer(std::string_view key, std::int64_t least, std::int64_t most) const {
  const auto* value = find(key);
  return value != nullptr ? std::optional(to_integer(path(key), *value, least, most)) : std::nullopt;
}

std::optional<std::string> Fields::text(std::string_view key) const {
  const auto* value = find(key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_string()) refuse("{} is {}, but must be a string", path(key), mention(*value));
  return std::string(value->get_string());
}

std::optional<std::int64_t> Fields::byte_size(std::string_view key) const {
  static const std::map<std::string, double> kUnits = {
      {"", 1},       {"b", 1},      {"kb", 1e3},   {"mb", 1e6},     {"gb", 1e9},     {"tb", 1e12},    {"k", 0x1p10},
      {"m", 0x1p20}, {"g", 0x1p30}, {"t", 0x1p40}, {"kib", 0x1p10}, {"mib", 0x1p20}, {"gib", 0x1p30}, {"tib", 0x1p40}};
  constexpr std::int64_t kMostBytes = std::int64_t{1} << 60;
  const auto* value = find(key);
  if (value == nullptr || !value->is_string()) return integer(key, 0, kMostBytes);

  std::string_view text = value->get_string();
  text.remove_prefix(std::min(text.find_first_not_of(" \t+"), text.size()));
  double count = -1;
  const char* const end = std::from_chars(text.data(), text.data() + text.size(), count).ptr;
  std::string unit = fold_spelling(text.substr(end - text.data()));
  std::erase(unit, ' ');
  const auto scale = kUnits.find(unit);
  const double bytes = scale != kUnits.end() ? count * scale->second : -1;
  if (std::isnan(bytes) || bytes < 0 || bytes > static_cast<double>(kMostBytes)) {
    refuse("{} is {}, but must be a number of bytes or a size such as \"256MiB\"", path(key), mention(*value));
  }
  return static_cast<std::int64_t>(bytes);
}

}  // namespace fkq
