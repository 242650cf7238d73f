// The last steps from a pipelined kernel's sums to its outputs.
#pragma once

#include "kernels/cuda/common/common.cuh"

namespace fkq::cuda {

/// Where a run of outputs goes. A tile may cover outputs that the problem lacks.
struct Spot {
  int offset;
  bool exists;
};

/// How far a loop over `batches` of sums is unrolled. One warp cannot hide the waits of a branch for each batch, but
/// the code of the costlier activations is too long to repeat.
constexpr int unrolling(bool only_clamps, int batches) { return only_clamps ? batches : 1; }

/// Some of a thread's sums, also in a loop that is not unrolled.
template <int kCount, int kBatches, class Index>
FKQ_DEVICE void take_batch(Vector<float, kCount>& values, const float* sums, int wanted, Index index_of) {
  constexpr int kLast = kBatches - 1;
  if constexpr (kLast > 0) {
    if (wanted != kLast) return take_batch<kCount, kLast>(values, sums, wanted, index_of);
  }
  // The compiler would merge plain assignments of all batches into one, which indexes the sums in memory.
  FKQ_UNROLL
  for (int i = 0; i < kCount; ++i)
    asm volatile("mov.f32 %0, %1; // %2" : "=f"(values[i]) : "f"(sums[index_of(kLast, i)]), "n"(kBatches - 1));
}

/// The output of one launch, and all that joins the sums on their way there.
struct Destination {
  Destination() = default;
  Destination(const Problem& problem, const Arguments& arguments)
      : data(arguments.outputs[0]),
        addend(arguments.addend()),
        bias(problem, arguments),
        scale(problem, arguments),
        epilogue(problem.activation, arguments.scalars) {}

  /// What multiplies a sum, and what is then added.
  template <class T>
  [[nodiscard]] FKQ_DEVICE float2 affine(int scale_index, int bias_index) const {
    return {epilogue.alpha * scale.at<T>(scale_index), bias.at<T>(bias_index)};
  }

  /// Adds the addend to runs of `kWidth` values, activates them, and stores them where `spot_of_run` says.
  template <class T, int kWidth, bool kOnlyClamps, int kCount, class Spots>
  FKQ_DEVICE void write(Vector<float, kCount>& values, Spots spot_of_run) const {
    constexpr int kRuns = kCount / kWidth;
    if (addend != nullptr) {
      Packed<T, kWidth> addends[kRuns];
      FKQ_UNROLL
      for (int run = 0; run < kRuns; ++run) {
        const Spot spot = spot_of_run(run);
        addends[run] = load_packed<kWidth>(advanced(static_cast<const T*>(addend), spot.exists ? spot.offset : 0));
      }
      FKQ_UNROLL
      for (int run = 0; run < kRuns; ++run) {
        const auto added = unpack<float>(addends[run]);
        FKQ_UNROLL
        for (int i = 0; i < kWidth; ++i) values[run * kWidth + i] += epilogue.beta * added[i];
      }
    }
    if constexpr (!kOnlyClamps) epilogue.activate(values);
    FKQ_UNROLL
    for (int run = 0; run < kRuns; ++run) {
      Vector<float, kWidth> some;
      FKQ_UNROLL
      for (int i = 0; i < kWidth; ++i) some[i] = values[run * kWidth + i];
      const Spot spot = spot_of_run(run);
      store_packed_if(spot.exists, advanced(static_cast<T*>(data), spot.offset),
                      kOnlyClamps ? epilogue.clamp_and_pack<T>(some) : pack<T>(some));
    }
  }

  void* data = nullptr;
  const void* addend = nullptr;
  Bias bias;
  Scale scale;
  Epilogue epilogue;
};

}  // namespace fkq::cuda
