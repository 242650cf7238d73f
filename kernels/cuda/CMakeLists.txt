find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ENV CUDNN_ROOT PATH_SUFFIXES include REQUIRED)
find_library(CUDNN_LIBRARY NAMES cudnn libcudnn.so.9 HINTS ${CUDAToolkit_LIBRARY_DIR} ENV CUDNN_ROOT PATH_SUFFIXES lib REQUIRED)
find_path(CUSPARSELT_INCLUDE_DIR cusparseLt.h
  HINTS ${CUDAToolkit_INCLUDE_DIRS} ${PROJECT_BINARY_DIR}/wheels/nvidia/cusparselt
  PATH_SUFFIXES include libcusparseLt/${CUDAToolkit_VERSION_MAJOR})

# cuBLASLt names its tiles by number, and only its header says how large each is.
find_file(CUBLASLT_HEADER cublasLt.h HINTS ${CUDAToolkit_INCLUDE_DIRS} REQUIRED)
file(STRINGS ${CUBLASLT_HEADER} tiles REGEX "^ +CUBLASLT_MATMUL_TILE_[0-9]+x[0-9]+ += ")
list(TRANSFORM tiles REPLACE "^ +CUBLASLT_MATMUL_TILE_([0-9]+)x([0-9]+) += ([0-9]+).*" "{\\3, {\\1, \\2}},")
list(JOIN tiles "\n" tiles)
file(CONFIGURE OUTPUT cublaslt_tiles.inc CONTENT "${tiles}\n")

file(GLOB sources CONFIGURE_DEPENDS *.cc libraries/*.cc own/*.cc own/*.cu)
if(NOT CUSPARSELT_INCLUDE_DIR)
  message(STATUS "No cusparseLt.h: sparse jobs will run dense")
  list(FILTER sources EXCLUDE REGEX "cusparselt\\.cc$")
endif()
# The mma family needs Hopper's own instructions.
if(CMAKE_CUDA_ARCHITECTURES MATCHES "90a")
  add_compile_definitions(FKQ_HAS_SM90A)
else()
  list(FILTER sources EXCLUDE REGEX "/mma[^/]*\\.cu$")
endif()

add_library(fkq_cuda STATIC ${sources})
target_include_directories(fkq_cuda SYSTEM PUBLIC ${CUDNN_INCLUDE_DIR} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(fkq_cuda PUBLIC fkq_restate CUDA::cudart_static CUDA::cublasLt ${CUDNN_LIBRARY} ${CMAKE_DL_LIBS})
# CMake 3.25 does not know that nvcc speaks C++20.
target_compile_options(fkq_cuda PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:-std=c++20;--expt-relaxed-constexpr;-Xcompiler=-Wall;-Werror=all-warnings>")
set_target_properties(fkq_cuda PROPERTIES CUDA_STANDARD_REQUIRED OFF)
if(CUSPARSELT_INCLUDE_DIR)
  cmake_path(GET CUSPARSELT_INCLUDE_DIR PARENT_PATH cusparselt_root)
  target_include_directories(fkq_cuda SYSTEM PRIVATE ${CUSPARSELT_INCLUDE_DIR})
  target_compile_definitions(fkq_cuda PRIVATE FKQ_CUSPARSELT_ROOT="${cusparselt_root}")
endif()
