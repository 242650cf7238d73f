#include "daemon/scheduling/backing.h"

namespace fkq {

Backing::Backing(const File& sealed, Claim descriptor) {
  if (takes_descriptor(sealed.size())) {
    file_ = sealed;
    descriptor_ = std::move(descriptor);
  } else {
    bytes_ = sealed.read_at(0, sealed.size());
  }
}

File Backing::file() const {
  if (file_) return file_;
  File copy = File::in_memory();
  copy.append(bytes_.value());
  copy.seal(File::Seal::contents);
  return copy;
}

}  // namespace fkq
