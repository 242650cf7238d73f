// Giving up on a daemon that does not answer.
#pragma once

#include <chrono>

#include "store/file/file.h"

namespace fkq {

/// Work waits through any pause of the daemon. A question about the daemon's health does not.
enum class Timeout : std::uint8_t { off, on };

inline constexpr std::chrono::seconds kLongestSilence{8};

/// The daemon is there, but says nothing.
class Silence : public Error {
 public:
  explicit Silence(const std::string& message) : Error(Code::no_daemon, message) {}
};

/// Returns once `socket` can be read. Fails with `Silence` after `kLongestSilence`, or sooner if its peer is stopped.
void await_answer(const File& socket);

}  // namespace fkq
