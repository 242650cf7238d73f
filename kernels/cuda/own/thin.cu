// fp32 convolutions with short sums or few filters, which are too thin to fill a library's tiles. The weights sit in
// shared memory, and each thread keeps the sums of a few pixels for a block of filters.
#include "kernels/cuda/families.h"
#include "kernels/cuda/own/windows.cuh"

namespace fkq::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kMostSharedBytes = 48 << 10;
/// Terms whose loads are in flight together.
constexpr int kBatch = 4;

struct Thin {
  const float* x;
  const float* w;
  const float* addend;
  float* out;
  Bias<float> bias;
  Epilogue epilogue;
  Prefetch prefetch;
  Windows windows;
  Divisor plane;
  Divisor filter_blocks;
  int filters;
  int image_stride;
  int filter_stride;
  int pixel_stride;
};

template <int kFilters, int kPixels>
__global__ void __launch_bounds__(kThreads) convolve(const __grid_constant__ Thin p) {
  p.prefetch.start();
  const Windows& windows = p.windows;
  const int terms = round_up(windows.terms, kBatch);
  auto* const weights = reinterpret_cast<float*>(shared_memory());
  auto* const table = reinterpret_cast<Windows::Entry*>(weights + terms * kFilters);
  int block = static_cast<int>(blockIdx.x);
  const int first_filter = p.filter_blocks.take(block) * kFilters;
  const int first_pixel = block * kThreads * kPixels + static_cast<int>(threadIdx.x);
  const int group_filter = static_cast<int>(blockIdx.y) * p.filters;
  const float* const x = p.x + static_cast<int>(blockIdx.y) * windows.channels.value * windows.channel_stride;

  int corners[kPixels];
  unsigned masks[kPixels];
  FKQ_UNROLL
  for (int i = 0; i < kPixels; ++i) {
    const Windows::Corner corner = windows.corner(first_pixel + i * kThreads);
    corners[i] = corner.offset;
    masks[i] = windows.mask(corner);
  }
  for (int term = static_cast<int>(threadIdx.x); term < terms; term += kThreads) table[term] = windows.entry(term);
  await_inputs();
  admit_next_kernel();
  for (int cell = static_cast<int>(threadIdx.x); cell < terms * kFilters; cell += kThreads) {
    const int filter = first_filter + cell % kFilters;
    const int term = cell / kFilters;
    weights[cell] =
        filter < p.filters && term < windows.terms ? p.w[(group_filter + filter) * windows.terms + term] : 0;
  }
  __syncthreads();

  Vector<float, kPixels> sums[kFilters] = {};
  for (int first = 0; first < terms; first += kBatch) {
    float cells[kBatch][kPixels];
    FKQ_UNROLL
    for (int term = 0; term < kBatch; ++term) {
      const Windows::Entry entry = table[first + term];
      FKQ_UNROLL
      for (int i = 0; i < kPixels; ++i)
        cells[term][i] = (entry.needs & ~masks[i]) == 0 ? x[corners[i] + entry.offset] : 0;
    }
    FKQ_UNROLL
    for (int term = 0; term < kBatch; ++term) {
      const auto row = load_vector<kFilters>(weights + (first + term) * kFilters);
      FKQ_UNROLL
      for (int cell = 0; cell < kFilters * kPixels; ++cell) {
        sums[cell / kPixels][cell % kPixels] += row[cell / kPixels] * cells[term][cell % kPixels];
      }
    }
  }

  int places[kPixels];
  FKQ_UNROLL
  for (int i = 0; i < kPixels; ++i) {
    int image = first_pixel + i * kThreads;
    const bool exists = image < windows.pixels;
    const int pixel = p.plane.take(image);
    places[i] = exists ? image * p.image_stride + pixel * p.pixel_stride : -1;
  }
  FKQ_UNROLL
  for (int row = 0; row < kFilters; ++row) {
    if (first_filter + row >= p.filters) break;
    const int filter = group_filter + first_filter + row;
    const float bias = p.bias[filter];
    FKQ_UNROLL
    for (int i = 0; i < kPixels; ++i) {
      const bool adds = p.addend != nullptr && places[i] >= 0;
      sums[row][i] =
          p.epilogue.alpha * sums[row][i] + bias + (adds ? p.addend[places[i] + filter * p.filter_stride] : 0);
    }
    p.epilogue.activate(sums[row]);
    FKQ_UNROLL
    for (int i = 0; i < kPixels; ++i) {
      if (places[i] >= 0) p.out[places[i] + filter * p.filter_stride] = sums[row][i];
    }
  }
}

struct Shape {
  int filters;
  int pixels;
  void (*entry)(Thin);

  [[nodiscard]] std::int64_t shared_bytes(const Problem& problem) const {
    return round_up<std::int64_t>(problem.depth(), kBatch) *
           (filters * std::int64_t{sizeof(float)} + std::int64_t{sizeof(Windows::Entry)});
  }

  /// Instructions per term and pixel: the loads of each block of filters, and a multiplication for each in it.
  [[nodiscard]] std::int64_t cost(const Problem& problem) const {
    return ceil_div<std::int64_t>(problem.out.size(1) / problem.groups, filters) * (filters + 5);
  }
};

/// Those that fit the problem, the cheapest first.
std::vector<Shape> shapes_for(const Problem& problem) {
  std::vector<Shape> shapes = {
      {32, 2, convolve<32, 2>}, {16, 4, convolve<16, 4>}, {8, 4, convolve<8, 4>}, {4, 4, convolve<4, 4>}};
  std::erase_if(shapes, [&](const Shape& shape) { return shape.shared_bytes(problem) > kMostSharedBytes; });
  std::ranges::stable_sort(shapes, {}, [&](const Shape& shape) { return shape.cost(problem); });
  return shapes;
}

class ThinKernel final : public Kernel {
 public:
  ThinKernel(Problem problem, const Shape& shape) : problem_(std::move(problem)), entry_(shape.entry) {
    const Operand& out = problem_.out;
    Thin& p = parameters_;
    p.windows = Windows(problem_);
    p.plane = Divisor(out.size(3) * out.size(4));
    p.filters = static_cast<int>(out.size(1) / problem_.groups);
    p.filter_blocks = Divisor(ceil_div(p.filters, shape.filters));
    p.image_stride = static_cast<int>(out.stride(0));
    p.filter_stride = static_cast<int>(out.stride(1));
    p.pixel_stride = static_cast<int>(merged(out, 2, kSpatialRank).value().stride(2));
    grid_ = {dim3(ceil_div(p.windows.pixels, kThreads * shape.pixels) * p.filter_blocks.value, problem_.groups),
             kThreads, static_cast<int>(shape.shared_bytes(problem_))};
  }

  void launch(Stream& stream, const Arguments& arguments) const override {
    Thin p = parameters_;
    p.x = static_cast<const float*>(arguments.inputs[kA]);
    p.w = static_cast<const float*>(arguments.inputs[kB]);
    p.addend = static_cast<const float*>(arguments.inputs[kAddend]);
    p.out = static_cast<float*>(arguments.outputs[0]);
    p.bias = {problem_, arguments};
    p.epilogue = {problem_.activation, arguments.scalars};
    p.prefetch = {problem_, arguments};
    CudaStream::from(stream).launch(entry_, grid_, p);
  }

 private:
  Problem problem_;
  void (*entry_)(Thin);
  Thin parameters_{};
  Grid grid_;
};

class ThinFamily final : public KernelFamily {
 public:
  [[nodiscard]] FamilyInfo info() const override {
    return {"thin", 1, "fp32 convolutions with few channels or few filters"};
  }

  [[nodiscard]] std::optional<double> estimate_us(const Problem& problem, const Rates& rates) const override {
    if (!is_planar_conv(problem) || problem.out.dtype != DType::fp32 || !has_plain_epilogue(problem))
      return std::nullopt;
    const auto shapes = shapes_for(problem);
    if (shapes.empty() || problem.groups > 65535 || !Windows(problem).fits_mask()) return std::nullopt;
    const double padded =
        static_cast<double>(shapes.front().cost(problem) * problem.groups) / static_cast<double>(problem.out.size(1));
    // With channels last, neighbouring threads read and write far apart.
    const double scattering = problem.out.runs_along(-1) ? 1.3 : 4;
    const double one_thread_us = static_cast<double>(problem.depth()) * 0.08;
    return std::max({1.4 * padded * flops(problem) / rates.fp32_flops, scattering * memory_us(problem, rates),
                     one_thread_us}) +
           rates.launch_us;
  }

  [[nodiscard]] std::vector<Settings> propose(Stream& /*stream*/, const Problem& problem,
                                              Tune /*effort*/) const override {
    std::vector<Settings> proposals;
    for (const Shape& shape : shapes_for(problem)) proposals.push_back({{"filters", shape.filters}});
    return proposals;
  }

  [[nodiscard]] std::unique_ptr<Kernel> build(Stream& /*stream*/, const Problem& problem,
                                              const KernelSpec& spec) const override {
    for (const Shape& shape : shapes_for(problem)) {
      if (shape.filters == setting_or(spec.settings, "filters", 0)) return std::make_unique<ThinKernel>(problem, shape);
    }
    decline("thin has no such kernel for this problem");
  }
};

}  // namespace

std::unique_ptr<KernelFamily> make_thin() { return std::make_unique<ThinFamily>(); }

}  // namespace fkq::cuda
