// Typed access to the keys of a job, with refusals that name the key and its value.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/base/json.h"
#include "kernels/base/names.h"

namespace fkq {

/// Far above any device's memory, and low enough that sizes in bytes cannot overflow.
inline constexpr std::int64_t kMostElements = std::int64_t{1} << 46;
inline constexpr std::size_t kMostAxes = 8;

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  fail(Code::invalid_job, format, std::forward<Args>(args)...);
}

/// A whole number in a range. 2.0 counts as 2.
std::int64_t to_integer(std::string_view key, const json::value& value, std::int64_t least, std::int64_t most);
Dims to_shape(std::string_view key, const json::value& value);
/// Refuses a shape with too many axes or elements.
void require_countable(std::string_view key, const Dims& shape);

/// An object whose keys are taken in any letter case. A key set to null counts as absent.
class Fields {
 public:
  /// `owner` is the key that holds the object, for messages; empty for a job itself.
  explicit Fields(const json::object& object, std::string_view owner = {});

  /// Refuses any other key, suggesting the nearest of these.
  void allow_only(const std::vector<std::string_view>& known) const;

  [[nodiscard]] const json::object& all() const { return object_; }
  [[nodiscard]] const json::value* find(std::string_view key) const { return object_.if_contains(key); }
  [[nodiscard]] std::string path(std::string_view key) const { return prefix_ + std::string(key); }

  [[nodiscard]] bool flag(std::string_view key) const;
  [[nodiscard]] std::optional<double> number(std::string_view key) const;
  [[nodiscard]] std::optional<std::int64_t> integer(std::string_view key, std::int64_t least, std::int64_t most) const;
  [[nodiscard]] std::optional<std::string> text(std::string_view key) const;
  /// A number of bytes, or a size such as "256MiB".
  [[nodiscard]] std::optional<std::int64_t> byte_size(std::string_view key) const;

  template <class Enum>
  [[nodiscard]] std::optional<Enum> name(std::string_view key) const {
    const auto word = text(key);
    return word ? std::optional(parse_name<Enum>(path(key), *word)) : std::nullopt;
  }

 private:
  json::object object_;
  std::string prefix_;
};

}  // namespace fkq
