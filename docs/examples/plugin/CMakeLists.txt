# With fkq installed: cmake -S . -B build && cmake --build build && fkqd --plugin-dir build
cmake_minimum_required(VERSION 3.16)
project(example_plugin LANGUAGES C)

find_package(fkq 0.1 REQUIRED)
add_library(strips MODULE strips.c)
set_target_properties(strips PROPERTIES PREFIX "" C_VISIBILITY_PRESET hidden)
target_compile_options(strips PRIVATE -O3)
target_link_libraries(strips PRIVATE fkq::plugin)
# fkqd skips a library that others may write to, whatever your umask allows.
add_custom_command(TARGET strips POST_BUILD COMMAND chmod go-w $<TARGET_FILE:strips> VERBATIM)
