// Device memory for a problem's operands, for checking and timing.
#pragma once

#include <vector>

#include "kernels/runtime/family.h"

namespace fkq {

/// Memory between two guards. All three start out as bytes that are a NaN, or huge, in every type.
class GuardedBuffer {
 public:
  GuardedBuffer(Stream& stream, std::int64_t bytes);

  [[nodiscard]] void* data() const { return memory_.get() + kGuardBytes; }
  void poison(Stream& stream) const;
  [[nodiscard]] bool guards_intact(Stream& stream) const;

 private:
  static constexpr std::int64_t kGuardBytes = 1024;
  static constexpr std::uint8_t kPoison = 0x7f;

  Buffer memory_;
  std::int64_t bytes_;
};

/// Inputs hold generated values to begin with.
class OperandSet {
 public:
  OperandSet(Stream& stream, const Problem& problem, std::uint64_t seed);

  [[nodiscard]] void* input(int role) const { return const_cast<void*>(input_pointers_[role]); }
  [[nodiscard]] const std::vector<GuardedBuffer>& outputs() const { return outputs_; }
  /// Without workspace or scalars.
  [[nodiscard]] Arguments arguments() const { return {input_pointers_, output_pointers_}; }

 private:
  std::vector<GuardedBuffer> inputs_;
  std::vector<GuardedBuffer> outputs_;
  InputPointers input_pointers_{};
  std::vector<void*> output_pointers_;
};

}  // namespace fkq
