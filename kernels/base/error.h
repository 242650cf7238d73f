// The one way in which fkq reports a failure.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>

#include <fmt/core.h>

namespace fkq {

/// What went wrong, as a program would branch on it. Results carry these by name.
enum class Code : std::uint8_t {
  invalid_job,    ///< The job or request contradicts itself or the interface.
  bad_file,       ///< A tensor or job file cannot be read or written.
  unsupported,    ///< A kernel or family cannot serve this problem.
  out_of_memory,  ///< The device or the host has too little room.
  wrong_result,   ///< A plan failed the check.
  device_fault,   ///< The device or its worker broke; the process must not use it again.
  store_fault,    ///< The state folder cannot be used.
  not_found,      ///< No such key, device or family.
  denied,         ///< The user may not do this.
  no_daemon,      ///< Nothing answers on the socket.
  internal,
  over_limit,  ///< A quota or another stated limit is reached.
  lost_input,  ///< A resident tensor has no value: its writer failed, or it was lost with a worker.
};

/// Carries a code and a message that names the values at fault.
class Error : public std::runtime_error {
 public:
  Error(Code code, const std::string& message) : std::runtime_error(message), code_(code) {}
  [[nodiscard]] Code code() const { return code_; }

 private:
  Code code_;
};

template <class... Args>
[[noreturn]] void fail(Code code, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(code, fmt::format(format, std::forward<Args>(args)...));
}

/// Fails with `what`, followed by the description of `errno`.
[[noreturn]] void fail_with_errno(Code code, const std::string& what);

/// Gives a code to an exception from another library.
Error as_error(const std::exception& exception);

}  // namespace fkq
