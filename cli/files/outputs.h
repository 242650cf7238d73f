// Writing tensors to files: to .npy, or into safetensors if the file is named so. Failures are `Code::bad_file`.
#pragma once

#include <optional>

#include "cli/files/tensor_file.h"
#include "kernels/plan/result.h"

namespace fkq {

struct Output {
  /// From `checked_output`.
  TensorPath path;
  StoredTensor tensor;
};
using Outputs = std::vector<Output>;

/// One spelling for all paths to an output: the file is `resolved`, and a tensor in safetensors has a name.
TensorPath canonical_output(const TensorPath& path);
/// Likewise, but fails at once if the output could not be written later, or would destroy a file of another format.
TensorPath checked_output(const TensorPath& path);

/// Each file changes whole or not at all, and is on disk when this returns. A safetensors file keeps its other tensors
/// and its metadata, even those that another process adds meanwhile.
void write_outputs(const Outputs& outputs);

/// Adding to a safetensors file copies it, so jobs with such outputs are best written together.
bool is_best_written_together(const TensorPath& output);
/// Writes the outputs of several jobs, and gives the failure of each.
std::vector<std::optional<Failure>> write_together(const std::vector<Outputs>& jobs);

}  // namespace fkq
