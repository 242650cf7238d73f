fkq_library(fkq_output output fkq_system)
fkq_library(fkq_logs logs fkq_files)
fkq_library(fkq_workload workload fkq_client fkq_files fkq_logs fkq_output)
add_subdirectory(report)
fkq_library(fkq_doctor doctor fkq_client ${CMAKE_DL_LIBS})
fkq_library(fkq_cli_jobs jobs fkq_files)
fkq_library(fkq_commands commands fkq_cli_jobs fkq_doctor fkq_output fkq_workload)
fkq_library(fkq_tunings tunings fkq_commands fkq_report)

file(GLOB flags CONFIGURE_DEPENDS flags/*.cc)
add_executable(fkq main.cc ${flags})
target_link_libraries(fkq PRIVATE fkq_tunings CLI11::CLI11)
# Optimising CLI11 takes long, and saves a millisecond.
target_compile_options(fkq PRIVATE -Og)
