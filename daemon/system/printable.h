// Users' text on its way to a terminal, which it must not be able to steer.
#pragma once

#include <string>
#include <string_view>

namespace fkq {

/// Control characters other than `kept`, and bytes that are not UTF-8, become `?`.
std::string printable(const std::string& text, std::string_view kept = "");
/// JSON has to escape only the control characters below the space. This escapes the others.
std::string printable_json(const std::string& text);

}  // namespace fkq
