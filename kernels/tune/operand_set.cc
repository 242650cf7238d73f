#include "kernels/tune/operand_set.h"

#include <algorithm>

namespace fkq {

GuardedBuffer::GuardedBuffer(Stream& stream, std::int64_t bytes)
    : memory_(stream.allocate(bytes + 2 * kGuardBytes)), bytes_(bytes) {
  poison(stream);
}

void GuardedBuffer::poison(Stream& stream) const { stream.set_bytes(memory_.get(), kPoison, bytes_ + 2 * kGuardBytes); }

bool GuardedBuffer::guards_intact(Stream& stream) const {
  std::array<std::uint8_t, 2 * kGuardBytes> guards{};
  stream.download(guards.data(), memory_.get(), kGuardBytes);
  stream.download(guards.data() + kGuardBytes, memory_.get() + kGuardBytes + bytes_, kGuardBytes);
  return std::ranges::count(guards, kPoison) == std::ssize(guards);
}

OperandSet::OperandSet(Stream& stream, const Problem& problem, std::uint64_t seed) {
  for (int role = 0; role < kRoleCount; ++role) {
    if (!problem.has(role)) continue;
    // An operand is aligned no better than its problem promises.
    const int shift = problem.inputs[role]->alignment % kFullAlignment;
    input_pointers_[role] =
        static_cast<std::byte*>(inputs_.emplace_back(stream, problem.inputs[role]->bytes() + shift).data()) + shift;
    stream.fill(Fill(problem, role, input(role), seed * kRoleCount + role));
  }
  for (const OutputPart& part : output_parts(problem)) {
    output_pointers_.push_back(outputs_.emplace_back(stream, part.operand.bytes()).data());
  }
}

}  // namespace fkq
