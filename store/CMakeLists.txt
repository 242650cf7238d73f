fkq_library(fkq_store . fkq_plan SQLite::SQLite3 ${ROCKSDB_LIBRARY} spdlog::spdlog Threads::Threads)
