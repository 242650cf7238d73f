// Descriptions of tensors for Hopper's copy engine, the TMA. It copies a box into a tile of swizzled 128-byte rows, and
// puts zeros for what lies outside the tensor.
#pragma once

#include <cuda.h>

#include "kernels/problem/problem.h"

namespace fkq::cuda {

/// All of a tensor map but the address.
struct BoxedTensor {
  static constexpr int kMostAxes = 5;
  static constexpr int kLongestBox = 256;

  /// Adds an axis, whose stride is in elements. The first must be contiguous. False if the engine cannot walk it.
  [[nodiscard]] bool add_axis(std::int64_t size, std::int64_t stride, int box_size);
  /// Makes a box a run of `pixels` windows' corners, which goes on through rows and images. The axes must be the
  /// channels, the last spatial ones of `conv` from the fastest, and the images. False if the windows reach too far.
  [[nodiscard]] bool walk_windows(const Problem& conv, int pixels);
  /// With the device of that index current. It rounds fp32 values to TF32.
  [[nodiscard]] CUtensorMap at(const void* address, int device) const;

  DType dtype = DType::fp16;
  int rank = 0;
  std::array<cuuint64_t, kMostAxes> sizes{};
  std::array<cuuint64_t, kMostAxes> byte_strides{};
  std::array<cuuint32_t, kMostAxes> box{};
  std::array<cuuint32_t, kMostAxes> steps{1, 1, 1, 1, 1};
  /// These are for windows alone. The corners are relative to the image's first and last cells.
  int window_pixels = 0;
  std::array<int, kSpatialRank> first_corner{};
  std::array<int, kSpatialRank> last_corner{};
};

}  // namespace fkq::cuda
