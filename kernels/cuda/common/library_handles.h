// Turning a status of cuBLASLt or cuDNN into an error. The source file also makes each stream's handles for them.
#pragma once

#include <cublasLt.h>
#include <cudnn_graph.h>

namespace fkq::cuda {

void check(cublasStatus_t status, const char* doing);
void check(cudnnStatus_t status, const char* doing);

}  // namespace fkq::cuda
