// fkq's plan beside PyTorch's own kernel: which is faster, whether PyTorch's is right, and how far they differ.
// `stream` is always one that stands for the call's, and takes its memory from the caller.
#pragma once

#include "cli/sdk/torch/caller.h"
#include "cli/sdk/torch/race_result.h"
#include "cli/sdk/torch/statement.h"

namespace fkq::torch {

/// Times both on the call's own tensors, in turns, from a cold cache.
RaceResult race(const Device& device, Stream& stream, Caller& caller, const std::function<void()>& launch_plan);

/// Why PyTorch's kernel fails the check. Empty if it passes.
std::string check_original(const Device& device, Stream& stream, Caller& caller, const Statement& statement);

struct Difference {
  /// Infinite if only one result has a NaN somewhere.
  double largest = 0;
  /// The largest finite magnitude in PyTorch's result.
  double scale = 0;
};

/// Between PyTorch's result for the call, and fkq's at `output`.
Difference compare_results(Stream& stream, Caller& caller, const Statement& statement, const void* output);

}  // namespace fkq::torch
