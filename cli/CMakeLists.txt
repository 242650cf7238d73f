fkq_library(fkq_files files fkq_protocol)
fkq_library(fkq_client client fkq_protocol)
fkq_library(fkq_commands commands fkq_client fkq_files)

add_executable(fkq main.cc)
target_link_libraries(fkq PRIVATE fkq_commands CLI11::CLI11)
