#include "daemon/worker/channel.h"

#include <cstdlib>

#include "daemon/protocol/worker_start.h"
#include "daemon/system/socket.h"

namespace fkq {

Channel::Channel()
    : socket_(kWorkerSocket, Code::internal, {}), frames_(File(kWorkerMemory, Code::internal, {}), Frames::End::peer) {}

Instruction Channel::receive() {
  for (;;) {
    spin_until([&] { return frames_.expects_more(); });
    if (const auto message = frames_.take(received_)) return decode_instruction(*message);
    if (frames_.fall_asleep() && !receive_some(socket_, received_, files_)) std::_Exit(EXIT_SUCCESS);
    frames_.wake_up();
  }
}

std::optional<Instruction> Channel::try_receive() {
  if (!frames_.expects_more()) return std::nullopt;
  if (const auto message = frames_.take(received_)) return decode_instruction(*message);
  if (!receive_arrived(socket_, received_, files_)) std::_Exit(EXIT_SUCCESS);
  return std::nullopt;
}

Files Channel::take_files(std::size_t count) {
  const auto end = files_.begin() + static_cast<std::ptrdiff_t>(std::min(count, files_.size()));
  Files taken(files_.begin(), end);
  files_.erase(files_.begin(), end);
  return taken;
}

void Channel::send(const Report& report) {
  const std::string bytes = encode(report);
  const std::scoped_lock lock(sending_);
  if (!send_all(socket_, frames_.send(bytes, false))) std::_Exit(EXIT_SUCCESS);
}

void Channel::leave_if_fatal(const Failure& failure) {
  if (failure.code == Code::device_fault) leave(failure);
}

void Channel::leave(const Failure& failure) {
  send(Broken{failure.message});
  std::_Exit(EXIT_FAILURE);
}

}  // namespace fkq
