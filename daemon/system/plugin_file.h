// A plugin's bytes, as workers are given them.
#pragma once

#include "store/file/file.h"

namespace fkq {

/// Workers load a sealed copy. So all of them have the very bytes that were hashed, and writing over the file harms
/// none.
struct PluginFile {
  /// See `FamilyInfo::plugin`.
  std::string stamp;
  File copy;

  /// Fails with `Code::denied` if anyone but root and this process's user could have written it, and `Code::bad_file`.
  static PluginFile read(const std::filesystem::path& path);
  /// For `dlopen`, which knows a library by its path: the copy must stay open for good once it has been loaded.
  [[nodiscard]] std::string loadable_path() const { return "/proc/self/fd/" + std::to_string(copy.get()); }
};

}  // namespace fkq
