// A resident value's copy in the host's memory, from which any worker can be given it.
#pragma once

#include "daemon/tensors/quota.h"
#include "store/file/file.h"

namespace fkq {

/// A large one is a sealed memfd. A small one is plain bytes, since a user may have more tensors than the daemon has
/// descriptors.
class Backing {
 public:
  /// `sealed` cannot change any more.
  explicit Backing(const File& sealed, Claim descriptor = {});

  /// Sealed.
  [[nodiscard]] File file() const;

 private:
  File file_;
  Claim descriptor_;
  std::string bytes_;
};

}  // namespace fkq
