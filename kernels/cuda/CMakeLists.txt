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

# CMake 3.25 does not know that nvcc speaks C++20.
set(CMAKE_CUDA_STANDARD_REQUIRED OFF)
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:-std=c++20;--expt-relaxed-constexpr;-Xcompiler=-Wall,-Werror=switch;-Werror=all-warnings>")
# Code for several GPUs would otherwise take some hundred megabytes.
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:-Xfatbin=-compress-all>")

fkq_library(fkq_cuda_common common fkq_runtime CUDA::cudart_static CUDA::cublasLt ${CUDNN_LIBRARY} ${CMAKE_DL_LIBS})
target_include_directories(fkq_cuda_common SYSTEM PUBLIC ${CUDNN_INCLUDE_DIR})
fkq_library(fkq_cuda_map map fkq_cuda_common)
fkq_library(fkq_cuda_libraries libraries fkq_cuda_map)
target_include_directories(fkq_cuda_libraries SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
fkq_library(fkq_cuda_fft fft fkq_cuda_map)
fkq_library(fkq_cuda_depthwise depthwise fkq_cuda_common)
fkq_library(fkq_cuda_banded banded fkq_cuda_common)
fkq_library(fkq_cuda_shallow shallow fkq_cuda_common)
fkq_library(fkq_cuda_thin thin fkq_cuda_common)
fkq_library(fkq_cuda_tiny tiny fkq_cuda_common)
fkq_library(fkq_cuda_skinny skinny fkq_cuda_common)
fkq_library(fkq_cuda_wgrad wgrad fkq_cuda_libraries)
fkq_library(fkq_cuda_mma mma fkq_cuda_common)
fkq_library(fkq_cuda_experts experts fkq_cuda_common)
fkq_library(fkq_cuda . fkq_restate fkq_cuda_libraries fkq_cuda_fft fkq_cuda_depthwise fkq_cuda_thin fkq_cuda_tiny
            fkq_cuda_banded fkq_cuda_shallow fkq_cuda_skinny fkq_cuda_wgrad fkq_cuda_mma fkq_cuda_experts)

# These need Hopper's own instructions.
if(CMAKE_CUDA_ARCHITECTURES MATCHES "90a")
  fkq_library(fkq_cuda_mma_hopper mma/hopper fkq_cuda_common)
  fkq_library(fkq_cuda_halo halo fkq_cuda_common)
  fkq_library(fkq_cuda_tma tma fkq_cuda_common)
  set_target_properties(fkq_cuda_mma_hopper fkq_cuda_halo fkq_cuda_tma PROPERTIES CUDA_ARCHITECTURES 90a-real)
  target_link_libraries(fkq_cuda_mma PUBLIC fkq_cuda_mma_hopper)
  target_link_libraries(fkq_cuda PUBLIC fkq_cuda_halo fkq_cuda_tma)
  set_property(SOURCE cuda_device.cc mma/mma.cu APPEND PROPERTY COMPILE_DEFINITIONS FKQ_HAS_SM90A)
endif()

if(CUSPARSELT_INCLUDE_DIR)
  cmake_path(GET CUSPARSELT_INCLUDE_DIR PARENT_PATH cusparselt_root)
  target_include_directories(fkq_cuda_libraries SYSTEM PRIVATE ${CUSPARSELT_INCLUDE_DIR})
  set_property(SOURCE cuda_device.cc libraries/cusparselt.cc APPEND PROPERTY COMPILE_DEFINITIONS
    FKQ_CUSPARSELT_ROOT="${cusparselt_root}")
else()
  message(STATUS "No cusparseLt.h: sparse jobs will run dense")
  set_property(SOURCE libraries/cusparselt.cc PROPERTY HEADER_FILE_ONLY ON)
endif()
