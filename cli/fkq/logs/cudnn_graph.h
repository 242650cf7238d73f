// An operation graph in cuDNN's log.
#pragma once

#include "kernels/base/json.h"

namespace fkq {

/// From the lines that follow `opGraph:`, without their `i!`. Leaves out all but a forward convolution with an epilogue
/// that a job can have.
json::object job_from_cudnn_graph(std::string_view text);

}  // namespace fkq
