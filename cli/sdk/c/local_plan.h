// A job's plan, built in a caller's process.
#pragma once

#include "cli/sdk/c/context.h"
#include "fkq/fkq.h"

namespace fkq {

class LocalPlan {
 public:
  /// Takes the texts that `fkq_build` does.
  LocalPlan(std::shared_ptr<Context> context, const char* job, const char* choice);

  [[nodiscard]] const Kernel& kernel() const { return *kernel_; }
  [[nodiscard]] const std::string& description() const { return description_; }
  /// Refuses pointers that the plan was not checked for.
  /// Unless it `launches`, it prepares.
  void run(bool launches, const fkq_arguments& given, void* native_stream) const;

 private:
  std::shared_ptr<Context> context_;
  Work work_;
  /// Bytes in each, so that an empty tensor may be null.
  std::array<std::int64_t, kRoleCount> input_bytes_{};
  std::vector<std::int64_t> output_bytes_;
  std::unique_ptr<BuiltPlan> kernel_;
  std::string description_;
};

}  // namespace fkq
