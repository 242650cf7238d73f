// The safetensors format, and the index of a sharded checkpoint. A name may be empty where there is one tensor.
#pragma once

#include "cli/files/tensor_file.h"

namespace fkq {

StoredTensor read_safetensors(const File& file, const std::string& name);
/// The file that holds `name`, relative to the index.
std::string find_shard(const File& index, const std::string& name);
/// False for a file that is not safetensors at all.
bool holds_other_tensors(const File& file, const std::string& name);

std::string safetensors_header(const std::string& name, DType dtype, const Dims& shape);

}  // namespace fkq
