// Tensors in files: .npy, safetensors, and sharded safetensors checkpoints. Failures are `Code::bad_file`.
#pragma once

#include "kernels/problem/operand.h"
#include "store/file/file.h"

namespace fkq {

/// Row-major and little-endian, from `offset` on.
struct StoredTensor {
  File file;
  std::int64_t offset = 0;
  DType dtype = DType::fp32;
  Dims shape;

  [[nodiscard]] std::int64_t bytes() const { return product(shape) * size_of(dtype); }
};

/// "x.npy" or "model.safetensors:name", split.
struct TensorPath {
  std::filesystem::path file;
  std::string name;

  /// A relative path starts at `folder`.
  static TensorPath parse(const std::string& text, const std::filesystem::path& folder);
};

/// One spelling for all paths to a file, which need not exist yet.
std::filesystem::path resolved(const std::filesystem::path& file);

/// The format is told by content. A tensor that is stored any other way round is copied into memory.
StoredTensor open_tensor(const TensorPath& path);

/// An output on its way to a file, which appears whole or not at all: .npy, or safetensors if it is named so.
class PendingOutput {
 public:
  /// Fails at once if the file could not be written later.
  explicit PendingOutput(TensorPath path);

  [[nodiscard]] const std::filesystem::path& file() const { return path_.file; }
  [[nodiscard]] const std::string& tensor_name() const { return path_.name; }
  void write(const StoredTensor& tensor);
  /// Gives what was written its name, replacing any file of that name.
  void publish();

 private:
  TensorPath path_;
  File draft_;
  /// Removes the draft unless it was published. Null where the file system has drafts without names.
  std::shared_ptr<const std::filesystem::path> draft_path_;
  /// Such as /dev/null or a pipe, which is written to as it is.
  bool is_stream_ = false;
};

}  // namespace fkq
