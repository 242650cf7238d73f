// A plan that is ready to run.
#pragma once

#include <memory>

#include "kernels/runtime/draft.h"
#include "kernels/runtime/family.h"

namespace fkq {

/// Runs a plan's steps in order. To its user it is one kernel for the whole problem.
class BuiltPlan final : public Kernel {
 public:
  /// Fails with `Code::unsupported` or `Code::not_found` if the plan does not fit the problem or the device.
  BuiltPlan(const Device& device, Stream& stream, const Problem& problem, const Plan& plan);

  [[nodiscard]] std::int64_t workspace_bytes() const override { return workspace_bytes_; }
  [[nodiscard]] std::int64_t prepared_bytes() const override { return prepared_bytes_; }
  [[nodiscard]] std::string compiled() const override { return core_->compiled(); }
  void prepare(Stream& stream, const Arguments& arguments) const override;
  void launch(Stream& stream, const Arguments& arguments) const override;

 private:
  struct BuiltStep {
    Step step;
    std::shared_ptr<const Kernel> kernel;
  };
  struct Slot {
    std::int64_t offset = 0;
    bool prepared = false;
  };
  using Phase = void (Kernel::*)(Stream&, const Arguments&) const;

  Slot reserve(std::int64_t bytes, bool prepared);
  [[nodiscard]] void* locate(const Binding& binding, const Arguments& arguments) const;
  void run(const BuiltStep& built, Phase phase, Stream& stream, const Arguments& arguments) const;

  std::shared_ptr<const Kernel> core_;
  std::vector<BuiltStep> steps_;
  std::vector<Slot> scratch_;
  Slot core_workspace_;
  Slot core_prepared_;
  std::int64_t workspace_bytes_ = 0;
  std::int64_t prepared_bytes_ = 0;
};

}  // namespace fkq
