# With fkq installed: cmake -S . -B build && cmake --build build && build/example
cmake_minimum_required(VERSION 3.16)
project(example LANGUAGES C)

find_package(fkq 0.1 REQUIRED)
add_executable(example main.c)
target_link_libraries(example PRIVATE fkq::fkq)
