# Built as any plugin is: from the one header, and with none of fkq's libraries.
add_library(fkq_int8_weights MODULE candidates.cc kernels.cu plugin.cc)
set_target_properties(fkq_int8_weights PROPERTIES
  OUTPUT_NAME int8_weights
  PREFIX ""
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/fkq/plugins
  INCLUDE_DIRECTORIES ${CMAKE_CURRENT_SOURCE_DIR}/../include
  CUDA_STANDARD_REQUIRED OFF)
target_link_libraries(fkq_int8_weights PRIVATE CUDA::cudart_static)
# CMake 3.25 does not know that nvcc speaks C++20.
target_compile_options(fkq_int8_weights PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:-std=c++20;--expt-relaxed-constexpr;-Xcompiler=-Wall;-Werror=all-warnings>")
# The worker has a CUDA runtime of its own, and neither may bind to the other's symbols.
target_link_options(fkq_int8_weights PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:--no-undefined)
# A plugin that others may write to is not loaded, whatever the builder's umask.
add_custom_command(TARGET fkq_int8_weights POST_BUILD COMMAND chmod go-w $<TARGET_FILE:fkq_int8_weights>)
