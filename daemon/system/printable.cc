#include "daemon/system/printable.h"

#include <algorithm>

#include <fmt/format.h>

#include "kernels/plan/result.h"

namespace fkq {
namespace {

constexpr unsigned char kDelete = 0x7f;
/// U+0080 to U+009F, which terminals obey as they do escape sequences, are this byte and then their number.
constexpr unsigned char kC1Lead = 0xc2;
constexpr unsigned char kLastC1 = 0x9f;

template <class Spell>
std::string with_controls_replaced(const std::string& text, const Spell& spell) {
  if (std::ranges::all_of(text, [](unsigned char byte) { return byte >= ' ' && byte < kDelete; })) return text;
  const std::string valid = as_valid_text(text);
  std::string safe;
  for (std::size_t at = 0; at < valid.size(); ++at) {
    const auto byte = static_cast<unsigned char>(valid[at]);
    const bool is_c1 = byte == kC1Lead && static_cast<unsigned char>(valid[at + 1]) <= kLastC1;
    if (is_c1) ++at;
    safe += is_c1 || byte < ' ' || byte == kDelete ? spell(valid[at]) : std::string(1, valid[at]);
  }
  return safe;
}

}  // namespace

std::string printable(const std::string& text, std::string_view kept) {
  return with_controls_replaced(
      text, [&](char control) { return std::string(1, kept.find(control) != std::string_view::npos ? control : '?'); });
}

std::string printable_json(const std::string& text) {
  return with_controls_replaced(text, [](unsigned char control) { return fmt::format("\\u{:04x}", control); });
}

}  // namespace fkq
