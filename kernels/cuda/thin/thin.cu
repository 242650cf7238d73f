// The thin family: picks how many filters and which pixels a thread takes.
#include "kernels/cuda/common/families.h"
#include "kernels/cuda/common/with_arguments.cuh"
#include "kernels/cuda/thin/kernel.cuh"

namespace fkq::cuda {
namespace thin {
namespace {

constexpr int kMostSharedBytes = 48 << 10;
constexpr int kPlentyOfBlocks = 2048;
constexpr int kMostTurnsOfBlock = 8;

std::int64_t filters_of_group(const Problem& conv) { return conv.out.size(1) / conv.groups; }
std::int64_t bands_of(const Problem& conv) { return ceil_div<std::int64_t>(conv.out.size(3), Stacked::kPixels); }

struct Shape {
  int filters;
  int thread_pixels;
  int batch_terms;
  bool is_stacked;
  void (*entry)(Parameters);

  template <int kFilters, class Pixels>
  static Shape of() {
    return {kFilters, Pixels::kPixels, Pixels::kBatchTerms, std::is_same_v<Pixels, Stacked>,
            convolve<kFilters, Pixels>};
  }

  [[nodiscard]] Settings settings() const {
    return is_stacked ? Settings{{"filters", filters}, {"rows", thread_pixels}} : Settings{{"filters", filters}};
  }

  [[nodiscard]] std::int64_t turns(const Problem& conv) const {
    const std::int64_t rows = is_stacked ? bands_of(conv) * Stacked::kPixels : conv.out.size(3);
    return ceil_div<std::int64_t>(conv.out.size(0) * rows * conv.out.size(4), kThreads * thread_pixels);
  }

  [[nodiscard]] std::int64_t shared_bytes(const Problem& conv) const {
    const int pitch = round_up(filters, kWeightRun);
    const std::int64_t terms = round_up<std::int64_t>(conv.depth(), batch_terms);
    const int affine_bytes = pitch * int{sizeof(float2)};
    const std::int64_t table_bytes = (terms + batch_terms) * int{sizeof(Windows::Term)};
    return affine_bytes + terms * pitch * int{sizeof(float)} + table_bytes;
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
    const std::int64_t pixels = std::max(blocks, kBlocksThatFill) * kThreads * thread_pixels;
    return static_cast<double>(pixels) * (filters + (is_stacked ? kOfStackedLoad : kOfScatteredLoad));
  }
};

/// Those that fit the problem, the cheapest first.
std::vector<Shape> shapes_for(const Problem& conv) {
  std::vector shapes = {Shape::of<16, Scattered>(), Shape::of<8, Scattered>(), Shape::of<4, Scattered>(),
                        Shape::of<8, Stacked>(),    Shape::of<4, Stacked>(),   Shape::of<3, Stacked>()};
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
    p.batches = ceil_div(p.windows.terms, shape.batch_terms);
    p.filter_blocks = Divisor(ceil_div(p.filters, shape.filters));
    p.image_stride = static_cast<int>(out.stride(0));
    p.filter_stride = static_cast<int>(out.stride(1));
    p.pixel_stride = static_cast<int>(merged(out, 2, kSpatialRank).value().stride(2));
    // A block that takes several turns loads its weights once for all of them.
    const int blocks = ceil_div(p.turns, std::clamp(p.turns / kPlentyOfBlocks, 1, kMostTurnsOfBlock));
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
    constexpr double kArithmeticSlowdown = 1.9;
    constexpr double kMemorySlowdown = 1.9;
    // With channels last, neighbouring threads read and write far apart.
    constexpr double kScatteredMemorySlowdown = 15;
    constexpr double kUsPerTermOfThread = 0.08;
    const double memory_slowdown = problem.out.runs_along(-1) ? kMemorySlowdown : kScatteredMemorySlowdown;
    return std::max({kArithmeticSlowdown * operations / rates.fp32_flops, memory_slowdown * memory_us(problem, rates),
                     static_cast<double>(problem.depth()) * kUsPerTermOfThread}) +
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
