#include "kernels/base/error.h"

#include <cerrno>
#include <new>
#include <system_error>

namespace fkq {

void fail_with_errno(Code code, const std::string& what) {
  fail(code, "{}: {}", what, std::generic_category().message(errno));
}

Error as_error(const std::exception& exception) {
  if (const auto* error = dynamic_cast<const Error*>(&exception)) return *error;
  if (dynamic_cast<const std::bad_alloc*>(&exception) != nullptr) {
    return {Code::out_of_memory, "the host is out of memory"};
  }
  return {Code::internal, exception.what()};
}

}  // namespace fkq
