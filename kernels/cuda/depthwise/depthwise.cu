// The depthwise family: picks a kernel for the filter and layout, and lays out its work.
#include "kernels/cuda/common/families.h"
#include "kernels/cuda/common/instances.h"
#include "kernels/cuda/common/with_arguments.cuh"
#include "kernels/cuda/depthwise/transposed.cuh"
#include "kernels/operations/conv_relation.h"

namespace fkq::cuda {
namespace {

constexpr int kMostTaps = 512;
constexpr int kMostSharedBytes = 48 << 10;
/// The only patch height that is compiled for 3D.
constexpr int kVolumeRows = 4;

bool has_channels_first(const Problem& problem) { return is_dense(problem.a()) && is_dense(problem.out); }

bool has_channel_pairs(const Problem& problem) {
  const Axes axes = layout_axes(Layout::channels_last, kConvRank);
  const int pair_bytes = 2 * size_of(problem.out.dtype);
  return is_dense(problem.a(), axes) && is_dense(problem.out, axes) && problem.groups % 2 == 0 &&
         std::min({problem.a().alignment, problem.b().alignment, problem.out.alignment}) >= pair_bytes;
}

bool is_line(const Problem& problem) {
  return !has_depth_axis(problem) && has_channels_first(problem) && problem.a().size(3) == 1 &&
         problem.out.size(3) == 1 && problem.padding[1] == 0 && problem.b().size(3) == 1 && problem.stride[2] == 1 &&
         problem.dilation[2] == 1;
}

/// The side of the filter if there is an unrolled kernel for this geometry, else 0.
int unrolled_taps(const Problem& problem) {
  const std::int64_t taps = problem.b().size(4);
  const std::int64_t stride = problem.stride[2];
  const bool is_square = problem.b().size(3) == taps && problem.stride[1] == stride && problem.dilation[1] == 1 &&
                         problem.dilation[2] == 1;
  return is_square && (((taps == 3 || taps == 5) && stride <= 2) || (taps == 7 && stride == 1)) ? static_cast<int>(taps)
                                                                                                : 0;
}

/// The place in `kTransposedAxes` that has a data pass's geometry.
std::optional<std::size_t> transposed_axis_number(const Problem& pass) {
  const auto describes = [&](const TransposedAxis& known, int axis) {
    return pass.b().size(2 + axis) == known.taps && pass.stride[axis] == kTransposedStride &&
           pass.dilation[axis] == 1 && pass.padding[axis] % kTransposedStride == known.padding_parity;
  };
  for (std::size_t number = 0; number < kTransposedAxes.size() && !has_depth_axis(pass); ++number) {
    if (describes(kTransposedAxes[number], 1) && describes(kTransposedAxes[number], 2)) return number;
  }
  return std::nullopt;
}

/// A depthwise data pass has the operands of a convolution, so `Windows` can describe them.
Problem as_conv(Problem problem) {
  problem.op = Op::conv;
  return problem;
}

template <class T>
using Entry = void (*)(Depthwise<T>);

template <class T, int kRows, int kChannels, bool kHasDepth = false>
Entry<T> unrolled_entry(int taps, bool is_strided) {
  if (taps == 3 && is_strided) return convolve_patches<T, 3, 2, kRows, kChannels, kHasDepth>;
  if (taps == 3) return convolve_patches<T, 3, 1, kRows, kChannels, kHasDepth>;
  if (taps == 5 && is_strided) return convolve_patches<T, 5, 2, kRows, kChannels, kHasDepth>;
  if (taps == 5) return convolve_patches<T, 5, 1, kRows, kChannels, kHasDepth>;
  return convolve_patches<T, 7, 1, kRows, kChannels, kHasDepth>;
}

template <class T, int kChannels>
Entry<T> patch_entry(const Problem& problem, std::int64_t rows) {
  if (is_data_pass(problem.op)) {
    return instance<kTransposedAxes.size()>(transposed_axis_number(problem).value(), [](auto row) -> Entry<T> {
      return convolve_transposed<T, row(), kChannels>;
    });
  }
  const int taps = unrolled_taps(problem);
  const bool is_strided = problem.stride[2] == 2;
  if (has_depth_axis(problem)) {
    if (taps == 0) return convolve_patches<T, 0, 0, kVolumeRows, kChannels, true>;
    return unrolled_entry<T, kVolumeRows, kChannels, true>(taps, is_strided);
  }
  if (taps == 0) return rows == 1 ? convolve_patches<T, 0, 0, 1, kChannels> : convolve_patches<T, 0, 0, 4, kChannels>;
  return rows == 7 ? unrolled_entry<T, 7, kChannels>(taps, is_strided)
                   : unrolled_entry<T, 4, kChannels>(taps, is_strided);
}

/// The patch heights that have kernels, the most promising first. 0 stands for the kernel for lines.
std::vector<int> heights_for(const Problem& problem) {
  if (is_data_pass(problem.op)) return {kTransposedRows};
  if (has_depth_axis(problem)) return {kVolumeRows};
  std::vector<int> heights = unrolled_taps(problem) != 0 ? std::vector{7, 4} : std::vector{4, 1};
  // With fewer, the GPU is not full, and small patches give it more threads.
  constexpr std::int64_t kOutputsThatFill = 380'000;
  const bool fills_gpu = product(problem.out.shape) >= kOutputsThatFill * (has_channels_first(problem) ? 1 : 2);
  const auto work = [&](std::int64_t rows) { return ceil_div(problem.out.size(3), rows) * (rows + 1); };
  std::ranges::stable_sort(heights, {}, [&](std::int64_t rows) { return fills_gpu ? work(rows) : rows; });
  if (is_line(problem)) heights.insert(problem.out.size(4) >= kSegment / 8 ? heights.begin() : heights.end(), 0);
  return heights;
}

/// Threads to a patch: a divisor of the channel pairs that fills a block, and whole sectors of memory if it can.
int lanes_for(const Problem& problem) {
  const std::int64_t pair_bytes = 2 * problem.depth() * size_of(problem.out.dtype);
  int best = 1;
  const auto merit = [](int lanes) {
    return kDepthwiseThreads / lanes * lanes * std::min(lanes, 16) * (lanes % 8 == 0 ? 5 : 4);
  };
  for (int lanes = 2; lanes <= 32 && lanes * pair_bytes <= kMostSharedBytes; ++lanes) {
    if (problem.groups / 2 % lanes == 0 && merit(lanes) >= merit(best)) best = lanes;
  }
  return best;
}

DepthAxis depth_axis_of(const Problem& conv) {
  return {.out_size = Divisor(conv.out.size(2)),
          .size = static_cast<int>(conv.a().size(2)),
          .taps = static_cast<int>(conv.b().size(2)),
          .step = static_cast<int>(conv.stride[0]),
          .dilation = static_cast<int>(conv.dilation[0]),
          .padding = static_cast<int>(conv.padding[0]),
          .stride = static_cast<int>(conv.a().stride(2)),
          .out_stride = static_cast<int>(conv.out.stride(2))};
}

template <class T>
class DepthwiseKernel final : public Kernel {
 public:
  DepthwiseKernel(Problem problem, std::int64_t rows) : problem_(std::move(problem)) {
    const Operand& out = problem_.out;
    Depthwise<T>& p = parameters_;
    p.windows = Windows(as_conv(problem_));
    p.depth = depth_axis_of(problem_);
    p.images = static_cast<int>(out.size(0));
    p.channels = Divisor(out.size(1));
    p.across = Divisor(ceil_div<std::int64_t>(out.size(4), rows == 0 ? kSegment : kPatchWidth));
    p.down = Divisor(rows == 0 ? 1 : ceil_div(out.size(3), rows));
    p.out_image_stride = static_cast<int>(out.stride(0));
    p.out_channel_stride = static_cast<int>(out.stride(1));
    p.out_y_stride = static_cast<int>(out.stride(3));
    p.out_x_stride = static_cast<int>(out.stride(4));
    const int patches = p.images * p.depth.out_size.value * p.across.value * p.down.value;
    if (rows == 0) {
      constexpr int kWarps = kDepthwiseThreads / 32;
      entry_ = convolve_lines<T>;
      grid_ = {dim3(ceil_div(patches * p.channels.value, kWarps)), kDepthwiseThreads,
               kWarps * line_floats(p.windows.terms) * int{sizeof(float)}};
    } else if (has_channels_first(problem_)) {
      p.stores_pairs = out.size(4) % kPatchWidth == 0 && out.alignment >= kPatchWidth * int{sizeof(T)};
      entry_ = patch_entry<T, 1>(problem_, rows);
      grid_ = {dim3(ceil_div(patches * p.channels.value, kDepthwiseThreads)), kDepthwiseThreads};
    } else {
      p.lanes = Divisor(lanes_for(as_conv(problem_)));
      p.slabs = Divisor(p.channels.value / 2 / p.lanes.value);
      entry_ = patch_entry<T, 2>(problem_, rows);
      grid_ = {dim3(ceil_div(patches, kDepthwiseThreads / p.lanes.value) * p.slabs.value), kDepthwiseThreads,
               2 * p.lanes.value * p.windows.terms * int{sizeof(T)}};
    }
  }

  void launch(Stream& stream, const Arguments& arguments) const override {
    CudaStream::from(stream).launch(entry_, grid_, with_arguments<T>(parameters_, problem_, arguments));
  }

 private:
  Problem problem_;
  Depthwise<T> parameters_{};
  Entry<T> entry_ = nullptr;
  Grid grid_;
};

/// How many times as long a kernel takes as its arithmetic alone would.
constexpr double kUnrolledSlowdown = 1.7;

double slowdown_of(const Problem& conv) {
  // The largest filter's weights leave registers for few warps.
  constexpr int kLargestUnrolled = 7;
  constexpr double kLargestSlowdown = 2.8;
  constexpr double kLoopedSlowdown = 8;
  if (unrolled_taps(conv) == kLargestUnrolled) return kLargestSlowdown;
  return unrolled_taps(conv) != 0 || is_line(conv) ? kUnrolledSlowdown : kLoopedSlowdown;
}

class DepthwiseFamily final : public KernelFamily {
 public:
  [[nodiscard]] FamilyInfo info() const override {
    return {"depthwise", 1, "depthwise convolutions in either layout, and transposed ones of stride 2, fused"};
  }

  [[nodiscard]] std::optional<double> estimate_us(const Problem& problem, const Rates& rates) const override {
    const DType dtype = problem.out.dtype;
    const bool is_transposed = is_data_pass(problem.op) && transposed_axis_number(problem);
    if (!is_indexable_conv(is_transposed ? as_conv(problem) : problem) || (!is_half(dtype) && dtype != DType::fp32) ||
        !has_plain_epilogue(problem))
      return std::nullopt;
    if (problem.groups != problem.a().size(1) || problem.groups != problem.out.size(1) || problem.depth() > kMostTaps)
      return std::nullopt;
    if (!has_channels_first(problem) && !has_channel_pairs(problem)) return std::nullopt;
    const double slowdown = is_transposed ? kUnrolledSlowdown : slowdown_of(problem);
    constexpr double kMemorySlowdown = 1.3;
    // A thread goes through its taps in order, however few threads there are.
    constexpr double kUsPerTap = 0.04;
    return std::hypot(kMemorySlowdown * memory_us(problem, rates), slowdown * flops(problem) / rates.fp32_flops) +
           kUsPerTap * static_cast<double>(problem.depth()) + rates.launch_us;
  }

  [[nodiscard]] std::vector<Settings> propose(Stream& /*stream*/, const Problem& problem,
                                              Tune /*effort*/) const override {
    std::vector<Settings> proposals;
    for (const int rows : heights_for(problem)) proposals.push_back({{"rows", rows}});
    return proposals;
  }

  [[nodiscard]] std::unique_ptr<Kernel> build(Stream& /*stream*/, const Problem& problem,
                                              const KernelSpec& spec) const override {
    const std::int64_t rows = setting_or(spec.settings, "rows", -1);
    if (std::ranges::count(heights_for(problem), rows) == 0) decline("depthwise has no such kernel for this problem");
    if (problem.out.dtype == DType::fp16) return std::make_unique<DepthwiseKernel<__half>>(problem, rows);
    if (problem.out.dtype == DType::bf16) return std::make_unique<DepthwiseKernel<__nv_bfloat16>>(problem, rows);
    return std::make_unique<DepthwiseKernel<float>>(problem, rows);
  }
};

}  // namespace

std::unique_ptr<KernelFamily> make_depthwise() { return std::make_unique<DepthwiseFamily>(); }

}  // namespace fkq::cuda
