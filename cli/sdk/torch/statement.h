// States a call of PyTorch's as a job.
#pragma once

#include "cli/sdk/torch/operators.h"
#include "kernels/job/job.h"
#include "kernels/runtime/family.h"

namespace fkq::torch {

/// How the calls of one signature are a job.
struct Statement {
  /// The memory and numbers of one of those calls, without output and workspace.
  [[nodiscard]] Arguments arguments_of(const Call& call) const;
  /// `call` with the memory and numbers of `arguments`.
  [[nodiscard]] Call call_with(Call call, const Arguments& arguments) const;

  Job job;
  /// -1 for the CPU.
  int device = -1;
  /// The places of the call's arguments, or -1. `inputs` is by role.
  std::array<int, kRoleCount> inputs{};
  int alpha = -1;
  int beta = -1;
  int clip = -1;
  int out = -1;
  /// By role: the job is for an aligned copy of that input.
  std::array<bool, kRoleCount> needs_copy{};
  /// What the functional operator returns.
  Form result{};
  /// Whether `out` is laid out as the result is, and is not the addend. A call may still make it overlap an input.
  bool out_fits = false;
  /// Whether `out` has the addend's shape and strides, so that the two may be one tensor.
  bool out_is_like_addend = false;
};

/// Gives what PyTorch's own kernel returns for the call.
using RunOriginal = std::function<Form()>;

/// Fails, with the reason for the user, if no job does just what PyTorch would. That includes raising an error.
/// Which layout PyTorch gives a convolution's result depends on its backend, so for those it calls `run_original`.
Statement state(const Call& call, const RunOriginal& run_original);

/// All of a number that decides how a call is stated.
enum class NumberClass : std::uint8_t { zero, one, other, beyond_float };
NumberClass class_of(double number);

}  // namespace fkq::torch
