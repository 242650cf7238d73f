// A problem, in the structs of the plugin ABI.
#pragma once

#include "fkq/plugin.h"
#include "kernels/runtime/family.h"

namespace fkq {

/// The structs point into this object, so it stays where it is made.
class Description {
 public:
  explicit Description(Problem problem);
  Description(const Description&) = delete;
  Description& operator=(const Description&) = delete;

  /// The same with the tensors' addresses, for one call. It allocates nothing.
  class Bound {
   public:
    Bound(const Description& description, const Arguments& arguments);
    Bound(const Bound&) = delete;
    Bound& operator=(const Bound&) = delete;

    [[nodiscard]] const fkq_problem* get() const { return &problem_; }

   private:
    std::array<fkq_tensor, kRoleCount + kMostParts> tensors_{};
    std::array<fkq_operand, kRoleCount + 1> operands_{};
    fkq_problem problem_;
  };

  [[nodiscard]] const fkq_problem* get() const { return &described_; }

 private:
  void describe_operands();
  void describe_attributes();

  Problem problem_;
  std::vector<OutputPart> parts_;
  /// C wants a zero after each name.
  std::array<std::string, kRoleCount> role_names_;
  std::string activation_;
  std::int64_t allow_tf32_;
  std::int64_t deterministic_;
  /// The inputs in the order of their roles, then the output's parts.
  std::vector<fkq_tensor> tensors_;
  std::vector<fkq_operand> operands_;
  std::vector<fkq_attribute> attributes_;
  fkq_problem described_{};
};

}  // namespace fkq
