// The step between the transforms of a convolution by FFT.
#pragma once

#include "kernels/cuda/common/cuda_stream.h"

namespace fkq::cuda {

inline constexpr std::int64_t kMostBins = std::int64_t{65535} * 256;

/// Planes of `bins` values: [images, channels] of x, [filters, channels per group] of w, [images, filters] of out.
struct Spectra {
  const float2* x;
  const float2* w;
  float2* out;
  int bins;
  int images;
  int channels_per_group;
  int groups;
  int filters;
  float scale;
};

void correlate_spectra(CudaStream& stream, const Spectra& spectra);

}  // namespace fkq::cuda
