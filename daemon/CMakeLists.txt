fkq_library(fkq_protocol protocol fkq_plan fkq_element)
fkq_library(fkq_worker worker fkq_protocol fkq_tune Threads::Threads)
fkq_library(fkq_daemon . fkq_protocol fkq_store)

add_executable(fkqd main.cc)
target_link_libraries(fkqd PRIVATE fkq_daemon CLI11::CLI11)

add_executable(fkq-worker-cpu worker/cpu_main.cc)
target_link_libraries(fkq-worker-cpu PRIVATE fkq_worker fkq_cpu)
if(FKQ_CUDA)
  add_executable(fkq-worker-cuda worker/cuda_main.cc)
  target_link_libraries(fkq-worker-cuda PRIVATE fkq_worker fkq_cuda)
endif()
