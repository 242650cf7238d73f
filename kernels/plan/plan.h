// How to solve a problem, as plain data.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/operations/operation.h"

namespace fkq {

struct Setting {
  std::string name;
  std::int64_t value = 0;

  bool operator==(const Setting&) const = default;
};
using Settings = std::vector<Setting>;

std::int64_t setting_or(const Settings& settings, std::string_view name, std::int64_t absent);

/// One kernel of a family.
struct KernelSpec {
  std::string family;
  Settings settings;
  /// What the family may use to skip compiling. It can always do without.
  std::string compiled;
  /// See `FamilyInfo::plugin`. A kernel is built only from the very library with which it was checked.
  std::string plugin;
};

/// One way of applying a restatement.
struct Restating {
  std::string family;
  std::string variant;

  bool operator==(const Restating&) const = default;
};

/// Restatements, outermost first, and the kernel for the problem that they leave. With the problem, this determines
/// the steps. Stores hold this and not the steps, so nothing read from disk can name memory outside a job's tensors.
struct Plan {
  std::vector<Restating> restatements;
  KernelSpec kernel;
  /// What follows the kernel, in words.
  std::string finish;

  [[nodiscard]] bool uses(std::string_view family) const;
};

/// Such as "pad(n) > cublaslt(algo=66, tile=23) > crop". Plans for one problem differ if and only if this does.
std::string describe(const Plan& plan);
/// From what `describe` gives. Fails with `Code::invalid_job`.
Plan parse_plan(std::string_view text);

/// Where a step finds an operand: a buffer slot and an offset in bytes, never a pointer.
struct Binding {
  enum class Space : std::uint8_t { input, output, scratch };

  Space space = Space::input;
  int slot = 0;
  std::int64_t offset = 0;
};

/// One primitive of a plan: a map, the GEMM or convolution that its kernel solves, or the mending of its output.
struct Step {
  Problem problem;
  std::array<Binding, kRoleCount> inputs;
  std::vector<Binding> outputs;
  /// It reads only constant operands, so it runs in `prepare` and not in every launch.
  bool prepares = false;
  /// It sums some channels of the whole problem again. See kernels/element/mending.h.
  bool mends = false;
};

}  // namespace fkq
