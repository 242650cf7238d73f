// Checking: whether a kernel gives a problem's right answer.
#pragma once

#include "kernels/tune/folding.h"
#include "kernels/tune/operand_set.h"

namespace fkq {

/// Runs a kernel on two kinds of operands, and compares every output with float64 sums from no vendor library:
///
///  - signs that nearly cancel, so that the answer is a small integer which one lost term changes, in any output type;
///  - random values, for precision, transforms and activations.
///
/// The operands repeat (see `Folding`), so the reference costs little at any size. Output and workspace are poisoned
/// first and lie between guards.
class Check {
 public:
  /// Overwrites the factors in `operands`, and leaves random values there after each check that passes.
  Check(const Device& device, Stream& stream, const Problem& problem, const OperandSet& operands);

  /// Returns `Candidate::error`, or fails with `Code::wrong_result`. `pause` is called between two launches.
  [[nodiscard]] double require_right(const Kernel& kernel, const std::function<void()>& pause = {}) const;

 private:
  struct Trial {
    Pattern pattern = Pattern::uniform;
    std::uint64_t seed = 0;
    Scalars scalars;
    double typical_sum = 1;
    Buffer sums;
  };

  [[nodiscard]] Trial make_trial(const Kernel& reference, Pattern pattern, std::uint64_t seed) const;
  void fill_factors(const Problem& problem, const OperandSet& operands, const Trial& trial) const;
  void refill_others() const;
  [[nodiscard]] double run(const Kernel& kernel, const Trial& trial) const;

  Stream& stream_;
  Problem problem_;
  const OperandSet& operands_;
  Folding folding_;
  std::vector<Trial> trials_;
};

}  // namespace fkq
