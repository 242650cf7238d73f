// Reading rows straight from the pages of an SQLite file, as https://sqlite.org/fileformat2.html lays them out.
#pragma once

#include <functional>

#include "kernels/base/json.h"
#include "store/file/file.h"

namespace fkq {

/// An INTEGER PRIMARY KEY is null among the `columns`: its value is the `rowid`.
using TakeRow = std::function<void(std::int64_t rowid, std::vector<json::value> columns)>;

/// Finds every row of every table that is well formed, without saying which table it is of. It relies on no header
/// and on no tree, so damage hides only the rows that it hits. SQLite stops at the first bad page, and distributions
/// ship its recovery only inside its shell.
void for_each_row_in_pages(const File& file, const TakeRow& take);

}  // namespace fkq
