// A worker's end of its socket.
#pragma once

#include <mutex>

#include "daemon/protocol/frames.h"
#include "daemon/protocol/worker_messages.h"

namespace fkq {

/// A worker holds nothing that is worth saving, so these end the process once fkqd is gone.
class Channel {
 public:
  Channel();

  /// For one thread at a time.
  Instruction receive();
  /// Likewise, but it does not wait.
  std::optional<Instruction> try_receive();
  /// The next `count` of the descriptors that came with instructions.
  Files take_files(std::size_t count);
  /// Thread-safe.
  void send(const Report& report);
  [[noreturn]] void leave(const Failure& failure);
  /// Ends the process if `failure` has ruined it.
  void leave_if_fatal(const Failure& failure);

 private:
  File socket_;
  Frames frames_;
  std::string received_;
  Files files_;
  std::mutex sending_;
};

}  // namespace fkq
