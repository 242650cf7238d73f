// Reading a RocksDB table from its start. RocksDB itself needs the index and the footer at the file's end.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>

namespace fkq {

/// Without a value, the record is deleted.
using TakeRecord = std::function<void(std::string_view key, std::optional<std::string_view> value)>;

/// Calls back with the last version of each record in `table`, a file's contents, up to the first block that is
/// damaged or holds no records. Returns how many there were.
std::int64_t read_leading_records(std::string_view table, const TakeRecord& take);

}  // namespace fkq
