// How messages travel between fkqd and a worker, or the client library.
#pragma once

#include <optional>

#include "store/file/file.h"

namespace fkq {

/// One end of a conversation over a socket, with a shortcut through shared memory beside it. A socket's system calls
/// take as long as a small job does, so they are left for what carries descriptors or does not fit, and for waking a
/// peer that sleeps. Messages are numbered, so they arrive in order either way. The caller does the socket's reading
/// and writing. One thread may send while another receives.
class Frames {
 public:
  enum class End : std::uint8_t { daemon, peer };

  /// Raise it when the memory or the frames change. A client library with another stays on the socket.
  static constexpr int kLayout = 1;

  /// What both ends are given.
  static File make_memory();
  Frames(const File& memory, End end);

  /// Returns what must now be sent on the socket, which is mostly nothing.
  [[nodiscard]] std::string send(std::string_view message, bool has_descriptors);
  /// The next message, if it has arrived: through memory, or at the front of `from_socket`.
  /// Fails if the peer has scribbled on the memory.
  std::optional<std::string> take(std::string& from_socket);
  /// Whether a message has been sent that is not taken yet. If `take` gives nothing, it is on the socket.
  [[nodiscard]] bool expects_more() const;

  /// Asks the peer to use the socket to wake us, as it does at first. False if there is something to take already.
  [[nodiscard]] bool fall_asleep();
  void wake_up();

 private:
  struct Ring;

  void drain_ring();
  std::optional<std::string> take_from(std::string& bytes);

  std::shared_ptr<std::byte> memory_;
  Ring* in_;
  Ring* out_;
  std::uint64_t sent_ = 0;
  std::uint64_t taken_ = 0;
  std::string from_ring_;
};

}  // namespace fkq
