// CSV by RFC 4180, which a spreadsheet can open without running or changing any of it.
#pragma once

#include <string>
#include <vector>

#include "kernels/base/json.h"

namespace fkq {

/// The values of `columns` in `row`, and CRLF. Text that would be taken for a formula or a number gets an apostrophe
/// before it.
std::string csv_line(const json::value& row, const std::vector<std::string>& columns);

}  // namespace fkq
