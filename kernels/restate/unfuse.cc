#include "kernels/restate/restatements.h"

namespace fkq {
namespace {

class Unfuse final : public Restatement {
 public:
  [[nodiscard]] FamilyInfo info() const override {
    return {"unfuse", 1, "leaves the epilogue, or just the activation, to a pass of its own"};
  }

  [[nodiscard]] std::vector<std::string> variants(const Problem& problem) const override {
    if (problem.is_packed()) return {};
    if (finishes_its_sums(problem) && problem.activation != Activation::identity) return {"in place", "scratch"};
    if (product_dtype(problem) != problem.out.dtype) return {"scratch"};
    if (problem.has_epilogue() || (problem.op == Op::conv && problem.scaled)) return {"in place"};
    return {};
  }

  void apply(Draft& draft, const std::string& variant) const override {
    if (variant == "in place") {
      draft.redirect_in_place();
    } else {
      redirect_densely(draft);
    }
  }
};

}  // namespace

std::unique_ptr<Restatement> make_unfuse() { return std::make_unique<Unfuse>(); }

}  // namespace fkq
