#include "daemon/tensors/backing.h"

namespace fkq {

Backing::Backing(const File& sealed, Claim descriptor) {
  if (constexpr std::int64_t kLargestInBytes = 1 << 20; sealed.size() > kLargestInBytes) {
    file_ = sealed;
    descriptor_ = std::move(descriptor);
  } else {
    bytes_ = sealed.read_at(0, sealed.size());
  }
}

File Backing::file() const {
  if (file_) return file_;
  File copy = File::in_memory();
  copy.append(bytes_);
  copy.seal(File::Seal::contents);
  return copy;
}

}  // namespace fkq
