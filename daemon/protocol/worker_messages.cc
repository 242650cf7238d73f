#include "daemon/protocol/worker_messages.h"

#include "daemon/protocol/binary.h"

namespace fkq {
namespace {

using Length = std::uint64_t;

template <class Message>
std::string frame_of(const Message& message) {
  std::string bytes(sizeof(Length), '\0');
  binary::write(message, bytes);
  const Length length = bytes.size() - sizeof(Length);
  std::memcpy(bytes.data(), &length, sizeof length);
  return bytes;
}

template <class Message>
std::optional<Message> take(std::string& bytes) {
  if (bytes.size() < sizeof(Length)) return std::nullopt;
  std::string_view rest = bytes;
  const auto length = binary::read_one<Length>(rest);
  if (rest.size() < length) return std::nullopt;
  rest = rest.substr(0, length);
  auto message = binary::read_one<Message>(rest);
  bytes.erase(0, sizeof(Length) + length);
  return message;
}

}  // namespace

std::string frame(const Instruction& instruction) { return frame_of(instruction); }
std::string frame(const Report& report) { return frame_of(report); }
std::optional<Instruction> take_instruction(std::string& bytes) { return take<Instruction>(bytes); }
std::optional<Report> take_report(std::string& bytes) { return take<Report>(bytes); }

}  // namespace fkq
