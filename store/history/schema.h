// The file history.db: its tables, and the way to today's from each released format and from damage.
#pragma once

#include "store/history/sqlite.h"

namespace fkq {

/// What `PRAGMA user_version` holds.
inline constexpr int kHistoryFormat = 2;
/// How many jobs one row of `runs` can stand for.
inline constexpr std::int64_t kLongestRun = 1024;

/// Fails, touching nothing, if the file is of a newer format.
void require_readable_history(const std::filesystem::path& path);

/// For writing. Makes the file or upgrades it, in one transaction. Fails with `Damage` if its tables are not ours.
Sqlite open_history(const std::filesystem::path& path);

/// Reads every page. Fails with `Damage`.
void require_whole_history(Sqlite& database);

/// Makes a history in `fresh` of the readable rows of `damaged`, and returns how many jobs they stand for. It calls
/// `on_progress` for each row. If it fails, it leaves no `fresh`.
std::int64_t salvage_history(const std::filesystem::path& damaged, const std::filesystem::path& fresh,
                             const std::function<void()>& on_progress);

/// A condition that every row of `runs` meets, unless it is damaged.
std::string is_sound_run();

/// Those of the view `jobs` after its id, from `runs` joined with `problems`.
inline constexpr const char* kJobColumns = R"sql(
    (SELECT text FROM words WHERE words.id = name) AS name,
    (SELECT text FROM words WHERE words.id = state) AS state,
    uid,
    key,
    description AS problem,
    (SELECT text FROM words WHERE words.id = device) AS device,
    strftime('%Y-%m-%dT%H:%M:%fZ', submitted_us / 1e6, 'unixepoch') AS submitted_at,
    device_us,
    (SELECT text FROM words WHERE words.id = choice) AS choice,
    (SELECT text FROM words WHERE words.id = source) AS source,
    batch_size,
    (SELECT text FROM words WHERE words.id = error_code) AS error_code,
    error)sql";

}  // namespace fkq
