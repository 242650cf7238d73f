// The thin family: picks how many filters and which pixels a thread takes.
#include "kernels/cuda/common/families.h"
#include "kernels/cuda/common/with_arguments.cuh"
#include "kernels/cuda/thin/kernel.cuh"

namespace fkq::cuda {
namespace thin {
namespace {

constexpr int kMostSharedBytes = 48 << 10;
constexpr int kPlentyOfBlocks = 2048;

std::int64_t filters_of_group(const Problem& conv) { return conv.out.size(1) / conv.groups; }
std::int64_t bands_of(const Problem& conv) { return ceil_div<std::int64_t>(conv.out.size(3), Stacked::kPixels); }

struct Shape {
  int filters;
  bool is_stacked;
  void (*entry)(Parameters);

  [[nodiscard]] Settings settings() const {
    return is_stacked ? Settings{{"filters", filters}, {"rows", Stacked::kPixels}} : Settings{{"filters", filters}};
  }

  [[nodiscard]] int batch_terms() const { return is_stacked ? Stacked::kBatchTerms : Scattered::kBatchTerms; }
  [[nodiscard]] int thread_pixels() const { return is_stacked ? Stacked::kPixels : Scattered::kPixels; }

  [[nodiscard]] std::int64_t turns(const Problem& conv) const {
    const std::int64_t rows = is_stacked ? bands_of(conv) * Stacked::kPixels : conv.out.size(3);
    return ceil_div<std::int64_t>(conv.out.size(0) * rows * conv.out.size(4), kThreads * thread_pixels());
  }

  [[nodiscard]] std::int64_t shared_bytes(const Problem& conv) const {
    const std::int64_t term_bytes = round_up(filters, kWeightRun) * sizeof(float) + sizeof(Windows::Term);
    return (round_up<std::int64_t>(conv.depth(), batch_terms()) + batch_terms()) * term_bytes;
  }

  [[nodiscard]] bool fits(const Problem& conv) const {
    const bool rows_overlap = conv.b().size(3) == Stacked::kBatchTerms && conv.stride[1] == 1 && conv.dilation[1] == 1;
    const bool overhang_fits = Stacked::kRows * std::max(conv.a().stride(3), conv.out.size(4)) <= kMostPixels / 2;
    return shared_bytes(conv) <= kMostSharedBytes && (!is_stacked || (rows_overlap && overhang_fits));
  }

  /// Instructions for each term of the problem. A GPU that is not full takes as long as a full one.
  [[nodiscard]] double cost(const Problem& conv) const {
    constexpr double kOfScatteredLoad = 5;
    constexpr double kOfStackedLoad = 2.2;
    constexpr std::int64_t kBlocksThatFill = 256;
    const std::int64_t blocks = turns(conv) * conv.groups * ceil_div<std::int64_t>(filters_of_group(conv), filters);
    const std::int64_t pixels = std::max(blocks, kBlocksThatFill) * kThreads * thread_pixels();
    return static_cast<double>(pixels) * (filters + (is_stacked ? kOfStackedLoad : kOfScatteredLoad));
  }
};

/// Those that fit the problem, the cheapest first.
std::vector<Shape> shapes_for(const Problem& conv) {
  std::vector<Shape> shapes = {{16, false, convolve<16, Scattered>}, {8, false, convolve<8, Scattered>},
                               {4, false, convolve<4, Scattered>},   {8, true, convolve<8, Stacked>},
                               {4, true, convolve<4, Stacked>},      {3, true, convolve<3, Stacked>}};
  std::erase_if(shapes, [&](const Shape& shape) { return !shape.fits(conv); });
  std::ranges::stable_sort(shapes, {}, [&](const Shape& shape) { return shape.cost(conv); });
  return shapes;
}

class ThinKernel final : public Kernel {
 public:
  ThinKernel(Problem problem, const Shape& shape) : problem_(std::move(problem)), entry_(shape.entry) {
    const Operand& out = problem_.out;
    Parameters& p = parameters_;
    p.windows = Windows(problem_);
    p.plane = Divisor(out.size(3) * out.size(4));
    p.filters = static_cast<int>(filters_of_group(problem_));
    p.bands = Divisor(bands_of(problem_));
    p.turns = static_cast<int>(shape.turns(problem_));
    p.batches = ceil_div(p.windows.terms, shape.batch_terms());
    p.filter_blocks = Divisor(ceil_div(p.filters, shape.filters));
    p.image_stride = static_cast<int>(out.stride(0));
    p.filter_stride = static_cast<int>(out.stride(1));
    p.pixel_stride = static_cast<int>(merged(out, 2, kSpatialRank).value().stride(2));
    // A block that takes several turns loads its weights once for all of them.
    const int blocks = ceil_div(p.turns, std::clamp(p.turns / kPlentyOfBlocks, 1, 8));
    grid_ = {dim3(blocks * p.filter_blocks.value, problem_.groups), kThreads,
             static_cast<int>(shape.shared_bytes(problem_))};
  }

  void launch(Stream& stream, const Arguments& arguments) const override {
    CudaStream::from(stream).launch(entry_, grid_, with_arguments<float>(parameters_, problem_, arguments));
  }

 private:
  Problem problem_;
  void (*entry_)(Parameters);
  Parameters parameters_{};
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
    const double operations = 2 * shapes.front().cost(problem) * static_cast<double>(problem.depth());
    // With channels last, neighbouring threads read and write far apart.
    const double scattering = problem.out.runs_along(-1) ? 1.7 : 5;
    const double one_thread_us = static_cast<double>(problem.depth()) * 0.08;
    return std::max({1.9 * operations / rates.fp32_flops, scattering * memory_us(problem, rates), one_thread_us}) +
           rates.launch_us;
  }

  [[nodiscard]] std::vector<Settings> propose(Stream& /*stream*/, const Problem& problem,
                                              Tune /*effort*/) const override {
    std::vector<Settings> proposals;
    for (const Shape& shape : shapes_for(problem)) proposals.push_back(shape.settings());
    return proposals;
  }

  [[nodiscard]] std::unique_ptr<Kernel> build(Stream& /*stream*/, const Problem& problem,
                                              const KernelSpec& spec) const override {
    for (const Shape& shape : shapes_for(problem)) {
      if (shape.settings() == spec.settings) return std::make_unique<ThinKernel>(problem, shape);
    }
    decline("thin has no such kernel for this problem");
  }
};

}  // namespace
}  // namespace thin

std::unique_ptr<KernelFamily> make_thin() { return std::make_unique<thin::ThinFamily>(); }

}  // namespace fkq::cuda
