// Reading RocksDB's log past damage. RocksDB's own reader gives up the rest of a 32 KiB block for one bad byte.
#pragma once

#include <functional>

#include "store/file/file.h"

namespace fkq {

/// Calls back with the bytes of each whole `rocksdb::WriteBatch`, in order. Returns how many bytes were damaged.
std::int64_t for_each_batch_in_log(const File& log, const std::function<void(const std::string&)>& take);

}  // namespace fkq
