// The safetensors format, and the index of a sharded checkpoint. A name may be empty where there is one tensor.
#pragma once

#include <map>

#include "cli/files/draft.h"
#include "cli/files/tensor_file.h"
#include "kernels/base/json.h"

namespace fkq {

StoredTensor read_safetensors(const File& file, const std::string& name);
/// The file that holds `name`, relative to the index.
std::string find_shard(const File& index, const std::string& name);

/// The one key of a header that is no tensor.
inline constexpr std::string_view kSafetensorsMetadata = "__metadata__";

/// What a file is to hold. The tensors' values stay in their own files until `write`.
class SafetensorsContents {
 public:
  SafetensorsContents() = default;
  /// All that `file` holds, even tensors of types that fkq lacks. Fails unless its header accounts for every byte.
  explicit SafetensorsContents(const File& file);

  /// Replaces any tensor of that name.
  void put(const std::string& name, const StoredTensor& tensor);
  void write(const FileDraft& draft) const;

 private:
  struct Tensor {
    /// Its entry in the header.
    json::object description;
    File file;
    std::int64_t offset = 0;
    std::int64_t bytes = 0;
  };

  json::value metadata_;
  std::map<std::string, Tensor> tensors_;
};

}  // namespace fkq
