// A plan's steps in the making.
#pragma once

#include <optional>
#include <vector>

#include "kernels/plan/floor.h"
#include "kernels/plan/plan.h"

namespace fkq {

/// Starts as one step, the core, which is the whole problem. Restatements put copies before and after it, and leave
/// it a problem that some kernel solves faster. Where one asks for a copy of a copy, the two become one.
class Draft {
 public:
  struct Scratch {
    std::int64_t bytes = 0;
    /// Filled by `prepare`.
    bool prepared = false;
  };

  explicit Draft(const Problem& problem);

  [[nodiscard]] const Problem& core() const { return core_.problem; }

  /// Makes the core read a copy of an input, laid out as `staged`: converted, and extended with zeros.
  void restage(Role role, const Operand& staged);
  /// Makes the core write its bare product to scratch laid out as `shape` and `strides`. One pass after it then crops,
  /// rearranges, splits and applies the epilogue.
  void redirect(const Dims& shape, const Dims& strides);
  /// Like `redirect`, but if `finishes_its_sums` the core keeps its addends, and the scratch has the output's type.
  void redirect_narrowly(const Dims& shape, const Dims& strides);
  /// Like `redirect_narrowly`, but with the output itself as scratch. It must be of `product_dtype`, unless
  /// `finishes_its_sums`.
  void redirect_in_place();
  /// Makes the core write both halves of its gate to scratch of that type, for one pass after it to join and split.
  void redirect_gate(DType dtype);
  /// Makes the core write its finished output to scratch, for one pass after it to split.
  void redirect_whole();

  /// Copies `from`, a view of an input's present memory, into new scratch, which becomes that input.
  void gather(Role role, const Operand& from, Operand to, const Spatial& padding = {});
  /// Gives the core new scratch as output. After the core, `from`, a view of that scratch, is copied to `to`, a view
  /// of the output's former memory.
  void scatter(const Operand& from, const Operand& to);
  /// Makes an input `view`, which starts `offset` elements into its present memory.
  void move_input(Role role, Operand view, std::int64_t offset);
  /// Like `restage`, but the copy sees `staged` cut into the axes of `shape` (see `refined`), as the input is already.
  void restage_finely(Role role, const Operand& staged, const Dims& shape);
  /// Like `redirect`, to `staged` of any shape. The pass after the core reads `view`, which starts `offset` elements
  /// into that, and sees the former output cut into the axes of `shape`.
  void redirect_finely(const Operand& staged, Operand view, std::int64_t offset, const Dims& shape);
  /// Makes the core a convolution of stride 1 over the operands that it now has.
  void drop_stride(Op op, const Spatial& padding);
  /// Adds a last step, which sums again each channel whose weights are not finite. kernels/element/mending.h says why.
  void mend_at_the_end() { is_mended_ = true; }
  /// Replaces the core by a problem over the same memory.
  void reinterpret(Problem problem);
  /// Replaces the core by `piece`, and runs all steps once for each of `starts` along the output's first axis.
  /// Comes before any copy.
  void repeat(Problem piece, const Dims& starts);

  /// The core as a kernel family should see it: with what the copies leave of the workspace limit.
  /// Nothing if the copies alone exceed it.
  [[nodiscard]] std::optional<Problem> kernel_problem() const;
  [[nodiscard]] std::vector<Step> steps() const;
  [[nodiscard]] const std::vector<Scratch>& scratch() const { return scratch_; }
  [[nodiscard]] std::int64_t scratch_bytes() const;
  [[nodiscard]] int repeats() const { return static_cast<int>(starts_.size()); }
  [[nodiscard]] bool is_mended() const { return is_mended_; }
  /// The maps that each repeat runs, which leaves out those that prepare.
  [[nodiscard]] std::vector<const Problem*> copies() const;
  /// See `Plan::finish`.
  [[nodiscard]] std::string finish() const;

 private:
  Binding add_scratch(const Operand& operand);
  void add_last_pass(const Operand& staged, const Binding& binding);
  void redirect_to(const Operand& staged);
  void defer_addends_and_scales();
  [[nodiscard]] std::int64_t bytes_per_row(const Binding& binding) const;

  Problem whole_;
  Step core_;
  std::vector<Step> before_;
  std::vector<Step> after_;
  std::vector<Scratch> scratch_;
  Dims starts_{0};
  /// For each input, the step in `before_` whose output the core reads as it is.
  std::array<std::optional<std::size_t>, kRoleCount> staging_;
  /// Whether the first of `after_` reads the core's output as it is.
  bool redirected_ = false;
  bool is_mended_ = false;
};

/// The type in which a bare product can wait for its epilogue without overflowing or losing more than the output will.
DType product_dtype(const Problem& problem);

/// Whether alpha is left to the pass after the product: cuDNN would fix it when a plan is built.
bool defers_alpha(const Problem& problem);

/// Whether only its addends keep a GEMM's product from waiting in the output's type. A kernel that adds them itself
/// spares the plan a scratch of twice the size.
bool finishes_its_sums(const Problem& problem);

/// Whether an input is cut along with the output's first axis. Weights are not, unless they have a batch axis.
bool follows_first_axis(const Problem& problem, int role);

}  // namespace fkq
