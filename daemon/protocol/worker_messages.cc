#include "daemon/protocol/worker_messages.h"

#include "daemon/protocol/binary.h"

namespace fkq {
namespace {

template <class Message>
std::string encoded(const Message& message) {
  std::string bytes;
  bytes.reserve(512);
  binary::write(message, bytes);
  return bytes;
}

}  // namespace

std::string encode(const Instruction& instruction) { return encoded(instruction); }
std::string encode(const Report& report) { return encoded(report); }
Instruction decode_instruction(std::string_view bytes) { return binary::read_one<Instruction>(bytes); }
Report decode_report(std::string_view bytes) { return binary::read_one<Report>(bytes); }

}  // namespace fkq
