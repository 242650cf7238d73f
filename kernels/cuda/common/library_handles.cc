#include "kernels/cuda/common/library_handles.h"

#include "kernels/base/error.h"
#include "kernels/cuda/common/cuda_stream.h"

namespace fkq::cuda {

void check(cublasStatus_t status, const char* doing) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail(status == CUBLAS_STATUS_ALLOC_FAILED ? Code::out_of_memory : Code::unsupported, "cuBLASLt failed while {}: {}",
       doing, cublasLtGetStatusString(status));
}

void check(cudnnStatus_t status, const char* doing) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  const bool is_memory = status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED ||
                         status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
  fail(is_memory ? Code::out_of_memory : Code::unsupported, "cuDNN failed while {}: {}", doing,
       cudnnGetErrorString(status));
}

cublasLtContext* CudaStream::cublaslt() {
  if (!cublaslt_) {
    Handle<cublasLtHandle_t, cublasLtDestroy> handle;
    check(cublasLtCreate(Receiver(handle)), "starting");
    cublaslt_ = std::move(handle);
  }
  return cublaslt_.get();
}

cudnnContext* CudaStream::cudnn() {
  if (!cudnn_) {
    Handle<cudnnHandle_t, cudnnDestroy> handle;
    check(cudnnCreate(Receiver(handle)), "starting");
    cudnn_ = std::move(handle);
  }
  if (cudnn_stream_ != get()) check(cudnnSetStream(cudnn_.get(), get()), "taking a stream");
  cudnn_stream_ = get();
  return cudnn_.get();
}

}  // namespace fkq::cuda
