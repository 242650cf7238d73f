#include "kernels/restate/restatements.h"

namespace fkq {
namespace {

std::vector<std::string> unfuse_variants(const Problem& problem) {
  if (problem.is_packed()) return {};
  if (finishes_its_sums(problem) && problem.activation != Activation::identity) return {"in place", "scratch"};
  if (product_dtype(problem) != problem.out.dtype) return {"scratch"};
  if (problem.has_epilogue() || defers_alpha(problem)) return {"in place"};
  return {};
}

void apply_unfuse(Draft& draft, const std::string& variant) {
  if (variant == "in place") {
    draft.redirect_in_place();
  } else {
    redirect_densely(draft);
  }
}

}  // namespace

Restatement make_unfuse() {
  return {{"unfuse", 1, "leaves the epilogue, or just the activation, to a pass of its own"},
          unfuse_variants,
          apply_unfuse};
}

}  // namespace fkq
