// Saving what can be read of a damaged RocksDB folder.
#pragma once

#include <filesystem>

namespace fkq {

/// Makes a database in `fresh` of the readable records and the `RecordCopies` in `damaged`, which stays as it is.
/// Returns a sentence about what is lost. RocksDB's own repair will not do: it drops a whole table for one bad block.
std::string salvage_rocks(const std::filesystem::path& damaged, const std::filesystem::path& fresh);

}  // namespace fkq
