// The last step of a weight gradient that was summed in slices: adding those up, always in the same order.
#pragma once

#include "kernels/cuda/common/cuda_stream.h"
#include "kernels/runtime/family.h"

namespace fkq::cuda {

/// The slices lie at the start of the workspace, one after another. Each is fp32, and laid out as the output is.
class PartialSums {
 public:
  /// Whether it can finish this problem: a weight gradient without gaps, whose epilogue is at most alpha and a
  /// residual.
  static bool covers(const Problem& problem);

  PartialSums(Problem problem, std::int64_t slices) : problem_(std::move(problem)), slices_(slices) {}

  [[nodiscard]] std::int64_t bytes() const;
  [[nodiscard]] double estimate_us(const Rates& rates) const;
  void finish(Stream& stream, const Arguments& arguments) const;

 private:
  Problem problem_;
  std::int64_t slices_;
};

/// A kernel that writes the slices, and then their sum. `Parameters` are `WgradOperands` and more.
template <class Parameters>
class SlicedKernel final : public Kernel {
 public:
  using Entry = void (*)(Parameters);

  SlicedKernel(Entry entry, const Grid& grid, const Parameters& parameters, PartialSums partial_sums)
      : entry_(entry), grid_(grid), parameters_(parameters), partial_sums_(std::move(partial_sums)) {}

  [[nodiscard]] std::int64_t workspace_bytes() const override { return partial_sums_.bytes(); }

  void launch(Stream& stream, const Arguments& arguments) const override {
    Parameters p = parameters_;
    p.take_addresses(arguments);
    CudaStream::from(stream).launch(entry_, grid_, p);
    partial_sums_.finish(stream, arguments);
  }

 private:
  Entry entry_;
  Grid grid_;
  Parameters parameters_;
  PartialSums partial_sums_;
};

}  // namespace fkq::cuda
