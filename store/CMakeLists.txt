fkq_library(fkq_file file fkq_base)
fkq_library(fkq_store . fkq_file fkq_plan SQLite::SQLite3 ${ROCKSDB_LIBRARY} spdlog::spdlog Threads::Threads)
