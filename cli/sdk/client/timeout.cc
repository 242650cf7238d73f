#include "cli/sdk/client/timeout.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/system/process.h"

namespace fkq {

void await_answer(const File& socket) {
  constexpr int kSecondInMilliseconds = 1000;
  ucred peer{};
  socklen_t size = sizeof peer;
  getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
  pollfd state{.fd = socket.get(), .events = POLLIN};
  for (std::chrono::seconds waited{0}; waited < kLongestSilence; ++waited) {
    if (TEMP_FAILURE_RETRY(poll(&state, 1, kSecondInMilliseconds)) != 0) return;
    if (process_state(peer.pid) == 'T')
      throw Silence(fmt::format("the daemon does not answer: process {0} is stopped (`kill -CONT {0}`)", peer.pid));
  }
  throw Silence(fmt::format("the daemon does not answer within {} s: it is stopped, hung or still starting",
                            kLongestSilence.count()));
}

}  // namespace fkq
