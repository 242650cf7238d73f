#include "daemon/worker/channel.h"

#include <cstdlib>

#include "daemon/protocol/socket.h"

namespace fkq {

Channel::Channel() : socket_(kWorkerSocket, Code::internal, {}) {}

Instruction Channel::receive() {
  for (;;) {
    if (auto instruction = take_instruction(received_)) return *std::move(instruction);
    if (!receive_soon(socket_, received_, files_)) std::_Exit(EXIT_SUCCESS);
  }
}

std::optional<Instruction> Channel::try_receive() {
  if (auto instruction = take_instruction(received_)) return instruction;
  if (has_input(socket_) && !receive_arrived(socket_, received_, files_)) std::_Exit(EXIT_SUCCESS);
  return take_instruction(received_);
}

Files Channel::take_files(std::size_t count) {
  const auto end = files_.begin() + static_cast<std::ptrdiff_t>(std::min(count, files_.size()));
  Files taken(files_.begin(), end);
  files_.erase(files_.begin(), end);
  return taken;
}

void Channel::send(const Report& report) {
  const std::string bytes = frame(report);
  const std::scoped_lock lock(sending_);
  if (!send_all(socket_, bytes)) std::_Exit(EXIT_SUCCESS);
}

void Channel::leave_if_fatal(const Failure& failure) {
  if (failure.code == Code::device_fault) leave(failure);
}

void Channel::leave(const Failure& failure) {
  send(Broken{failure.message});
  std::_Exit(EXIT_FAILURE);
}

}  // namespace fkq
