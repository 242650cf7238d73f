fkq_library(fkq_files files fkq_protocol)
fkq_library(fkq_client client fkq_protocol)
fkq_library(fkq_doctor doctor fkq_client ${CMAKE_DL_LIBS})
fkq_library(fkq_logs logs fkq_protocol)
# Each format's file has the same private names.
set_target_properties(fkq_logs PROPERTIES UNITY_BUILD OFF)
fkq_library(fkq_workload workload fkq_client fkq_files fkq_logs)
fkq_library(fkq_commands commands fkq_client fkq_doctor fkq_files fkq_workload)
add_subdirectory(report)

file(GLOB flags CONFIGURE_DEPENDS flags/*.cc)
add_executable(fkq main.cc ${flags})
target_link_libraries(fkq PRIVATE fkq_commands CLI11::CLI11)
# Optimising CLI11 takes long, and saves a millisecond.
target_compile_options(fkq PRIVATE -Og)

add_library(fkq_library SHARED library/session.cc)
add_library(fkq::client ALIAS fkq_library)
set_target_properties(fkq_library PROPERTIES OUTPUT_NAME fkq_client EXPORT_NAME client SOVERSION 0 VERSION ${PROJECT_VERSION}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
target_include_directories(fkq_library PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/library/include>)
target_compile_features(fkq_library INTERFACE cxx_std_17)
target_link_libraries(fkq_library PRIVATE fkq_client)
