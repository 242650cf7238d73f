// The data pass of a depthwise convolution of stride 2. Each output takes only the taps that meet a cell, which are a
// quarter of those that spreading the input with zeros would give it.
#pragma once

#include "kernels/cuda/depthwise/depthwise.cuh"

namespace fkq::cuda {

inline constexpr int kTransposedStride = 2;
inline constexpr int kTransposedRows = 8;

/// One axis of a patch, which starts at an even output.
struct TransposedAxis {
  /// Whether that output of the patch has a term with that tap.
  [[nodiscard]] constexpr bool meets(int output, int tap) const {
    return (output + padding_parity - tap) % kTransposedStride == 0;
  }
  /// That term's cell, counted from the first that the patch reads.
  [[nodiscard]] constexpr int cell(int output, int tap) const {
    return (output + padding_parity - tap) / kTransposedStride + lead();
  }
  /// How many cells the patch reads before cell (start + padding) / 2.
  [[nodiscard]] constexpr int lead() const { return (taps - 1 - padding_parity) / kTransposedStride; }
  [[nodiscard]] constexpr int cells(int outputs) const {
    return (outputs - 1 + padding_parity) / kTransposedStride + lead() + 1;
  }

  int taps;
  int padding_parity;
};

/// Those that are compiled. Both axes are alike.
inline constexpr auto kTransposedAxes = std::to_array<TransposedAxis>({{3, 0}, {3, 1}, {4, 1}, {5, 0}});

template <TransposedAxis kAxis, class T, int kChannels>
FKQ_DEVICE void sum_transposed(const Depthwise<T>& p, Patch<T, kTransposedRows, kChannels>& patch) {
  constexpr int kRows = kAxis.cells(kTransposedRows);
  constexpr int kColumns = kAxis.cells(kPatchWidth);
  constexpr int kTaps = kAxis.taps * kAxis.taps;
  const Windows& w = p.windows;
  const int top = (patch.y + w.padding.y) / kTransposedStride - kAxis.lead();
  const int left = (patch.x + w.padding.x) / kTransposedStride - kAxis.lead();
  Packed<T, kChannels> cells[kRows][kColumns];
  FKQ_UNROLL
  for (int row = 0; row < kRows; ++row) {
    FKQ_UNROLL
    for (int column = 0; column < kColumns; ++column) {
      const unsigned is_outside = patch.is_outside(top + row, w.height) | patch.is_outside(left + column, w.width);
      cells[row][column] = load_packed_unless<kChannels>(patch.cell(p, top + row, left + column), is_outside);
    }
  }

  const T* const weights = patch.weights(p);
  FKQ_UNROLL
  for (int tap = 0; tap < kTaps; ++tap) {
    const int tap_row = tap / kAxis.taps;
    const int tap_column = tap % kAxis.taps;
    FKQ_UNROLL
    for (int pixel = 0; pixel < kTransposedRows * kPatchWidth; ++pixel) {
      const int row = pixel / kPatchWidth;
      const int column = pixel % kPatchWidth;
      if (!kAxis.meets(row, tap_row) || !kAxis.meets(column, tap_column)) continue;
      const auto cell = unpack<float>(cells[kAxis.cell(row, tap_row)][kAxis.cell(column, tap_column)]);
      FKQ_UNROLL
      for (int i = 0; i < kChannels; ++i)
        patch.sums[row][column * kChannels + i] += cell[i] * cast<float>(weights[i * kTaps + tap]);
    }
  }
}

template <class T, std::size_t kAxisNumber, int kChannels>
__global__ void __launch_bounds__(kDepthwiseThreads) convolve_transposed(const __grid_constant__ Depthwise<T> p) {
  run_patch<kTransposedRows, kChannels>(p, false,
                                        [&](auto& patch) { sum_transposed<kTransposedAxes[kAxisNumber]>(p, patch); });
}

}  // namespace fkq::cuda
