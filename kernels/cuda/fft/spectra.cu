#include "kernels/cuda/common/ptx.cuh"
#include "kernels/cuda/fft/spectra.h"

namespace fkq::cuda {
namespace {

constexpr int kThreads = kMostBins / 65535;

/// A block for each output plane and stretch of bins. The conjugate makes it a correlation.
__global__ void multiply_spectra(const __grid_constant__ Spectra p) {
  await_inputs();
  const int bin = static_cast<int>(blockIdx.y * kThreads + threadIdx.x);
  if (bin >= p.bins) return;
  const std::int64_t plane = blockIdx.x;
  const std::int64_t filter = plane % p.filters;
  const std::int64_t group = plane / p.filters * p.groups + filter / (p.filters / p.groups);
  float2 sum = {0, 0};
  for (int channel = 0; channel < p.channels_per_group; ++channel) {
    const float2 x = p.x[(group * p.channels_per_group + channel) * p.bins + bin];
    const float2 w = p.w[(filter * p.channels_per_group + channel) * p.bins + bin];
    sum.x += x.x * w.x + x.y * w.y;
    sum.y += x.y * w.x - x.x * w.y;
  }
  p.out[plane * p.bins + bin] = {sum.x * p.scale, sum.y * p.scale};
}

}  // namespace

void correlate_spectra(CudaStream& stream, const Spectra& spectra) {
  stream.launch(multiply_spectra, {dim3(spectra.images * spectra.filters, ceil_div(spectra.bins, kThreads)), kThreads},
                spectra);
}

}  // namespace fkq::cuda
