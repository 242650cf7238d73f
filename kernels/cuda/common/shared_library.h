// Libraries that are loaded only if a job needs them, so that fkq starts, and starts quickly, without them.
#pragma once

#include <dlfcn.h>

#include <string>
#include <vector>

#include "kernels/base/error.h"

namespace fkq::cuda {

/// Stays loaded for good.
class SharedLibrary {
 public:
  /// Loads the first of `names` that exists, or fails with `Code::unsupported`.
  explicit SharedLibrary(const std::vector<std::string>& names) {
    for (const std::string& name : names) {
      if (handle_ == nullptr) handle_ = dlopen(name.c_str(), RTLD_LAZY | RTLD_LOCAL);
    }
    if (handle_ == nullptr) fail(Code::unsupported, "{} is not installed", names.front());
  }

  template <class Function>
  [[nodiscard]] Function* find(const char* name) const {
    void* const symbol = dlsym(handle_, name);
    if (symbol == nullptr) fail(Code::unsupported, "the installed library lacks {}", name);
    return reinterpret_cast<Function*>(symbol);
  }

 private:
  void* handle_ = nullptr;
};

/// The function `name` of `library`, with the type that its header declares. It is looked up once.
#define FKQ_SYMBOL(library, name)                                        \
  [] {                                                                   \
    static auto* const function = (library).find<decltype(name)>(#name); \
    return function;                                                     \
  }()

}  // namespace fkq::cuda
