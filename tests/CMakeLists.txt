find_package(GTest CONFIG REQUIRED)
find_package(Python3 REQUIRED COMPONENTS Interpreter)
find_library(RAPIDCHECK_LIBRARY rapidcheck REQUIRED)
include(GoogleTest)

add_executable(fkq-serving-client bench/serving_client.cc)
target_link_libraries(fkq-serving-client PRIVATE fkq::client fkq_element)
# It replaces operator new, as the sanitizers do.
if(NOT FKQ_SANITIZE)
  add_executable(fkq-time-lookups bench/time_lookups.cc)
  target_link_libraries(fkq-time-lookups PRIVATE fkq_devices)
endif()

# Tests spend their time in the libraries under test, so optimising them would only slow the build.
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-O0>)

add_subdirectory(fuzz)

fkq_library(fkq_test_support support fkq_tune GTest::gmock)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS kernels/*.cc store/*.cc daemon/*.cc cli/*.cc)
list(FILTER sources EXCLUDE REGEX "/tests/kernels/cuda/")
# libfkq exports only its C functions.
set(from_libfkq ../cli/sdk/c/choices.cc ../cli/sdk/c/chooser.cc)
set_source_files_properties(${from_libfkq} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set(from_torch check_budget.cc compound_statement.cc job_draft.cc operators.cc race_result.cc statement.cc)
list(TRANSFORM from_torch PREPEND ../cli/sdk/torch/)
add_executable(fkq-tests ${sources} ${from_libfkq} ${from_torch})
target_link_libraries(fkq-tests PRIVATE fkq_test_support fkq_cpu fkq_service fkq_worker fkq_tunings ${RAPIDCHECK_LIBRARY} GTest::gmock_main)
target_compile_definitions(fkq-tests PRIVATE FKQ_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
gtest_discover_tests(fkq-tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES PROPERTIES ENVIRONMENT RC_PARAMS=seed=1)

add_executable(fkq-faulty-cpu faulty/cpu_main.cc faulty/faulty.cc)
target_link_libraries(fkq-faulty-cpu PRIVATE fkq_worker fkq_cpu)

if(FKQ_CUDA)
  add_executable(fkq-faulty-cuda faulty/cuda_main.cc faulty/faulty.cc)
  target_link_libraries(fkq-faulty-cuda PRIVATE fkq_worker fkq_cuda)
  file(GLOB sources CONFIGURE_DEPENDS kernels/cuda/*.cc)
  add_executable(fkq-gpu-tests ${sources})
  target_link_libraries(fkq-gpu-tests PRIVATE fkq_test_support fkq_cuda GTest::gmock_main)
  list(JOIN CMAKE_CUDA_ARCHITECTURES " " architectures)
  target_compile_definitions(fkq-gpu-tests PRIVATE FKQ_CUDA_ARCHITECTURES="${architectures}")
  gtest_discover_tests(fkq-gpu-tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES TEST_PREFIX gpu.)

  add_executable(fkq-time-plans bench/time_plans.cc bench/spacer.cu)
  target_link_libraries(fkq-time-plans PRIVATE fkq_protocol fkq_plugin fkq_tune fkq_cuda)
  set_target_properties(fkq-time-plans PROPERTIES CUDA_STANDARD_REQUIRED OFF)
endif()

set(FKQ_TORCH_PYTHON ${Python3_EXECUTABLE} CACHE FILEPATH "The Python that runs the tests of PyTorch")
file(GLOB scripts CONFIGURE_DEPENDS e2e/test_*.py)
foreach(script ${scripts})
  cmake_path(GET script STEM name)
  set(python ${Python3_EXECUTABLE})
  if(name MATCHES "^test_torch")
    set(python ${FKQ_TORCH_PYTHON})
  endif()
  add_test(NAME e2e.${name} COMMAND ${python} -B -m pytest -q -p no:cacheprovider ${script})
  set_tests_properties(e2e.${name} PROPERTIES ENVIRONMENT FKQ_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY} TIMEOUT 900)
endforeach()
set_property(TEST e2e.test_pip APPEND PROPERTY ENVIRONMENT FKQ_TORCH_PYTHON=${FKQ_TORCH_PYTHON})
set_tests_properties(e2e.test_shared_gpu PROPERTIES RUN_SERIAL ON)
# The longest start first. A first run knows no times, and would end with one of them alone.
set_tests_properties(e2e.test_torch_run e2e.test_torch_compile e2e.test_batching PROPERTIES COST 1000)

# The tests that keep several of our threads busy: the history's writer, chores, a worker's lanes, and libfkq's callers.
foreach(name batching daemon detached history libfkq memory_order python python_dlpack resident stores)
  set_tests_properties(e2e.test_${name} PROPERTIES LABELS threads)
endforeach()

# Python can load a sanitized libfkq only if it starts with the sanitizer's runtime. Its own leaks are not ours to find.
if(FKQ_SANITIZE AND NOT FKQ_FUZZ)
  string(SUBSTRING ${FKQ_SANITIZE} 0 1 initial)
  foreach(library ${initial}san stdc++)
    execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=lib${library}.so OUTPUT_VARIABLE path
      OUTPUT_STRIP_TRAILING_WHITESPACE)
    string(APPEND runtime ${path}:)
  endforeach()
  set_property(TEST e2e.test_libfkq e2e.test_python_dlpack e2e.test_ranges e2e.test_run APPEND PROPERTY ENVIRONMENT
    LD_PRELOAD=${runtime} LSAN_OPTIONS=detect_leaks=0)
endif()
