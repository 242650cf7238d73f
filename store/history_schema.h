// The tables of history.db, and the way from each released format to today's.
#pragma once

#include "store/sqlite.h"

namespace fkq {

/// What `PRAGMA user_version` holds.
inline constexpr int kHistoryFormat = 2;
/// How many jobs one row of `runs` can stand for.
inline constexpr std::int64_t kLongestRun = 1024;

/// Fails, touching nothing, if the file is of a newer format.
void require_readable_history(const std::filesystem::path& path);

/// For writing. Makes the file or upgrades it, in one transaction.
Sqlite open_history(const std::filesystem::path& path);

/// A query for the columns of the view `jobs`, over `runs`: that table, or a subquery of it.
std::string jobs_in(const std::string& runs);

}  // namespace fkq
