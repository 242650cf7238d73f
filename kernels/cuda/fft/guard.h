// What makes a convolution by FFT as local as a direct one.
//
// A transform's error follows the largest values in its planes, and one NaN spoils them all. So each output is kept
// only if its own terms are large beside that error. The others are summed directly.
#pragma once

#include "kernels/cuda/common/cuda_stream.h"

namespace fkq::cuda {

/// The width of a plane is a multiple of this many values, which the guard reads together. It may read two such runs
/// past the last plane of x.
inline constexpr int kPlaneRun = 4;

/// fp32 planes of one shape, and for each a word to hold its largest magnitude.
struct Planes {
  float* values;
  unsigned* peaks;
  int count;
};

/// The planes are numbered as in `Spectra`. x includes its padding, and each filter and output lies in a corner.
struct FftGuard {
  Planes x;
  Planes w;
  Planes out;
  /// Depth, height and width: of a plane, of a filter, and of the outputs in a plane.
  std::array<int, kSpatialRank> plane;
  std::array<int, kSpatialRank> taps;
  std::array<int, kSpatialRank> outputs;
  int channels_per_group;
  int groups;
  int filters;
};

/// The peaks must be zero.
void mend_inexact_outputs(CudaStream& stream, const FftGuard& guard);

}  // namespace fkq::cuda
