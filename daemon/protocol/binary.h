// Plain data as bytes, between programs of one build. Nothing in this form is ever stored.
// g++ 12 crashes on a struct whose std::array of class type has no initializer, so write `{}` after one.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <variant>

#include <boost/pfr/core.hpp>

#include "kernels/base/error.h"

namespace fkq::binary {

template <class Value>
concept Growable = requires(Value value) { value.resize(0); };
template <class Value>
concept Optional = requires(Value value) { value.has_value(); };
template <class Value>
concept Variant = requires(Value value) { value.valueless_by_exception(); };

/// Types that hold no pointer and no padding travel as they lie in memory.
template <class Value>
concept Plain = std::is_scalar_v<Value> || std::has_unique_object_representations_v<Value>;

template <class Value>
void write(const Value& value, std::string& bytes) {
  if constexpr (Plain<Value>) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  } else if constexpr (std::ranges::range<Value>) {
    if constexpr (Growable<Value>) write(value.size(), bytes);
    for (const auto& item : value) write(item, bytes);
  } else if constexpr (Optional<Value>) {
    write(value.has_value(), bytes);
    if (value) write(*value, bytes);
  } else if constexpr (Variant<Value>) {
    write(value.index(), bytes);
    std::visit([&](const auto& alternative) { write(alternative, bytes); }, value);
  } else {
    boost::pfr::for_each_field(value, [&](const auto& field) { write(field, bytes); });
  }
}

template <class Value>
void read(Value& value, std::string_view& bytes);

template <class Value>
Value read_one(std::string_view& bytes) {
  Value value{};
  read(value, bytes);
  return value;
}

inline void require(bool holds) {
  if (!holds) fail(Code::internal, "a message from another of fkq's programs is damaged");
}

/// Takes what it reads off the front of `bytes`.
template <class Value>
void read(Value& value, std::string_view& bytes) {
  if constexpr (Plain<Value>) {
    require(bytes.size() >= sizeof value);
    bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
    bytes.remove_prefix(sizeof value);
  } else if constexpr (std::ranges::range<Value>) {
    if constexpr (Growable<Value>) {
      const auto size = read_one<std::size_t>(bytes);
      require(size <= bytes.size());
      value.resize(size);
    }
    for (auto& item : value) read(item, bytes);
  } else if constexpr (Optional<Value>) {
    if (read_one<bool>(bytes)) read(value.emplace(), bytes);
  } else if constexpr (Variant<Value>) {
    const auto index = read_one<std::size_t>(bytes);
    require(index < std::variant_size_v<Value>);
    [&]<std::size_t... kIndices>(std::index_sequence<kIndices...>) {
      ((index == kIndices ? read(value.template emplace<kIndices>(), bytes) : void()), ...);
    }(std::make_index_sequence<std::variant_size_v<Value>>());
  } else {
    boost::pfr::for_each_field(value, [&](auto& field) { read(field, bytes); });
  }
}

}  // namespace fkq::binary
