fkq_library(fkq_files files fkq_protocol Boost::iostreams PkgConfig::zstd)
add_subdirectory(sdk/client)
add_subdirectory(sdk/c)
add_subdirectory(fkq)
