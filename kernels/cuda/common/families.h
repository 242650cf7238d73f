// The CUDA device's kernel families. The vendors' are in `libraries/`, and each of ours has a folder.
#pragma once

#include "kernels/cuda/common/cuda_stream.h"
#include "kernels/runtime/family.h"

namespace fkq::cuda {

std::unique_ptr<KernelFamily> make_cublaslt(const Hardware& hardware);
std::unique_ptr<KernelFamily> make_cudnn();
std::unique_ptr<KernelFamily> make_cusparselt();
std::unique_ptr<KernelFamily> make_fft();
std::unique_ptr<KernelFamily> make_mma(const Hardware& hardware);
std::unique_ptr<KernelFamily> make_halo(const Hardware& hardware);
std::unique_ptr<KernelFamily> make_tma(const Hardware& hardware);
std::unique_ptr<KernelFamily> make_experts(const Hardware& hardware, const Rates& rates);
std::unique_ptr<KernelFamily> make_depthwise();
std::unique_ptr<KernelFamily> make_banded(const Hardware& hardware);
std::unique_ptr<KernelFamily> make_shallow(const Hardware& hardware);
std::unique_ptr<KernelFamily> make_thin();
std::unique_ptr<KernelFamily> make_wgrad(const Hardware& hardware);
std::unique_ptr<KernelFamily> make_sliding(const Hardware& hardware);
std::unique_ptr<KernelFamily> make_diagonal(const Hardware& hardware);
std::unique_ptr<KernelFamily> make_stem(const Hardware& hardware);
std::unique_ptr<KernelFamily> make_cublaslt_by_image(const Hardware& hardware);
std::unique_ptr<KernelFamily> make_tiny();
std::unique_ptr<KernelFamily> make_skinny(const Hardware& hardware);
std::unique_ptr<KernelFamily> make_direct();
std::unique_ptr<KernelFamily> make_map();

/// Of the libraries that are loaded, which need not be those that fkq was built against.
std::string cublaslt_version();
std::string cudnn_version();

}  // namespace fkq::cuda
