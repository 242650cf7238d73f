// Products of matrices that are too small or too narrow for any tile, in batches of any shape. Each thread sums a few
// outputs by itself, and the first-level cache serves the factors that neighbours share.
#include "kernels/cuda/common/families.h"
#include "kernels/cuda/common/with_arguments.cuh"

namespace fkq::cuda {
namespace {

constexpr int kThreads = 256;
/// A thread's outputs are a block's width apart.
constexpr int kOwnOutputs = 4;
/// Terms of one output whose loads are in flight together.
constexpr int kBatch = 4;
constexpr int kMostAxes = 5;

/// Where an output's terms, bias and scale lie, or how far one step along an axis moves them.
struct Offsets {
  int a;
  int b;
  int bias;
  int scale;
};

template <class T>
struct Tiny {
  const T* x;
  const T* w;
  const T* addend;
  T* out;
  Bias bias;
  Scale scale;
  Epilogue epilogue;
  Prefetch prefetch;
  int outputs;
  int terms;
  int a_term_stride;
  int b_term_stride;
  /// The output's, from the one that varies fastest.
  int axes;
  std::array<Divisor, kMostAxes> sizes;
  std::array<Offsets, kMostAxes> strides;
};

template <class T>
FKQ_DEVICE void locate(const Tiny<T>& p, int first_output, Offsets (&offsets)[kOwnOutputs]) {
  int numbers[kOwnOutputs];
  FKQ_UNROLL
  for (int i = 0; i < kOwnOutputs; ++i) numbers[i] = std::min(first_output + i * kThreads, p.outputs - 1);
  FKQ_UNROLL
  for (int axis = 0; axis < kMostAxes; ++axis) {
    if (axis >= p.axes) return;
    FKQ_UNROLL
    for (int i = 0; i < kOwnOutputs; ++i) {
      const int index = p.sizes[axis].take(numbers[i]);
      offsets[i].a += index * p.strides[axis].a;
      offsets[i].b += index * p.strides[axis].b;
      offsets[i].bias += index * p.strides[axis].bias;
      offsets[i].scale += index * p.strides[axis].scale;
    }
  }
}

template <class T>
FKQ_DEVICE Vector<float, kOwnOutputs> sum_terms(const Tiny<T>& p, const Offsets (&offsets)[kOwnOutputs]) {
  Vector<float, kOwnOutputs> sums{};
#pragma unroll 1
  for (int first = 0; first < p.terms; first += kBatch) {
    Packed<T, 1> of_a[kBatch][kOwnOutputs];
    Packed<T, 1> of_b[kBatch][kOwnOutputs];
    FKQ_UNROLL
    for (int term = 0; term < kBatch; ++term) {
      const int k = std::min(first + term, p.terms - 1);
      const T* const column = advanced(p.x, k * p.a_term_stride);
      const T* const row = advanced(p.w, k * p.b_term_stride);
      FKQ_UNROLL
      for (int i = 0; i < kOwnOutputs; ++i) {
        of_a[term][i] = load_packed_unless<1>(advanced(column, offsets[i].a), first + term >= p.terms);
        of_b[term][i] = load_packed_unless<1>(advanced(row, offsets[i].b), first + term >= p.terms);
      }
    }
    FKQ_UNROLL
    for (int term = 0; term < kBatch; ++term) {
      FKQ_UNROLL
      for (int i = 0; i < kOwnOutputs; ++i)
        sums[i] += unpack<float>(of_a[term][i])[0] * unpack<float>(of_b[term][i])[0];
    }
  }
  return sums;
}

/// `kIsBare`: only alpha follows the product.
template <class T, bool kIsBare>
__global__ void __launch_bounds__(kThreads) multiply(const __grid_constant__ Tiny<T> p) {
  p.prefetch.start();
  const int first_output = static_cast<int>(blockIdx.x) * kThreads * kOwnOutputs + thread_number();
  Offsets offsets[kOwnOutputs] = {};
  locate(p, first_output, offsets);
  await_inputs();
  admit_next_kernel();
  auto values = sum_terms(p, offsets);
  FKQ_UNROLL
  for (int i = 0; i < kOwnOutputs; ++i) {
    values[i] *= p.epilogue.alpha;
    if (kIsBare) continue;
    const int output = first_output + i * kThreads;
    const auto addend = load_packed_unless<1>(advanced(p.addend, output), p.addend == nullptr || output >= p.outputs);
    values[i] = values[i] * p.scale.template at<T>(offsets[i].scale) + p.bias.template at<T>(offsets[i].bias);
    values[i] += p.epilogue.beta * unpack<float>(addend)[0];
  }
  if (!kIsBare) p.epilogue.activate(values);
  FKQ_UNROLL
  for (int i = 0; i < kOwnOutputs; ++i) {
    if (first_output + i * kThreads < p.outputs) p.out[first_output + i * kThreads] = cast<T>(values[i]);
  }
}

/// The output's axes that are longer than 1, from the one that varies fastest.
Axes long_axes(const Operand& out) {
  Axes axes = memory_axes(out);
  std::erase_if(axes, [&](int axis) { return out.size(axis) == 1; });
  std::ranges::reverse(axes);
  return axes;
}

Offsets strides_along(const Problem& gemm, int axis) {
  const auto stride = [&](Role role) { return gemm.has(role) ? static_cast<int>(gemm.inputs[role]->stride(axis)) : 0; };
  return {axis == gemm.out.axis(-1) ? 0 : stride(kA), axis == gemm.out.axis(-2) ? 0 : stride(kB), stride(kBias),
          stride(kScaleB)};
}

template <class T>
class TinyKernel final : public Kernel {
 public:
  explicit TinyKernel(Problem problem) : problem_(std::move(problem)) {
    Tiny<T>& p = parameters_;
    p.outputs = static_cast<int>(product(problem_.out.shape));
    p.terms = static_cast<int>(problem_.depth());
    p.a_term_stride = static_cast<int>(problem_.a().stride(-1));
    p.b_term_stride = static_cast<int>(problem_.b().stride(-2));
    for (const int axis : long_axes(problem_.out)) {
      p.sizes[p.axes] = Divisor(problem_.out.size(axis));
      p.strides[p.axes++] = strides_along(problem_, axis);
    }
  }

  void launch(Stream& stream, const Arguments& arguments) const override {
    const Grid grid = {dim3(ceil_div(parameters_.outputs, kThreads * kOwnOutputs)), kThreads};
    CudaStream::from(stream).launch(problem_.has_epilogue() ? multiply<T, false> : multiply<T, true>, grid,
                                    with_arguments<T>(parameters_, problem_, arguments));
  }

 private:
  Problem problem_;
  Tiny<T> parameters_{};
};

bool is_covered(const Problem& problem) {
  const Operand& out = problem.out;
  if (problem.op != Op::gemm || (!is_half(out.dtype) && out.dtype != DType::fp32)) return false;
  return has_plain_epilogue(problem) && problem.largest_span() <= kMostIndexed && is_dense(out, memory_axes(out)) &&
         long_axes(out).size() <= kMostAxes;
}

/// About how many cache lines a warp's load of one term touches, in the worse factor.
double lines_per_load(const Problem& gemm) {
  constexpr double kLineBytes = 128;
  const Axes axes = long_axes(gemm.out);
  if (axes.empty()) return 1;
  const Offsets strides = strides_along(gemm, axes.front());
  const double step_bytes = 1.0 * std::max(strides.a, strides.b) * size_of(gemm.out.dtype);
  return std::clamp<double>(kWarpLanes * step_bytes / kLineBytes, 1, kWarpLanes);
}

class TinyFamily final : public KernelFamily {
 public:
  [[nodiscard]] FamilyInfo info() const override { return {"tiny", 1, "batches of very small or narrow GEMMs, fused"}; }

  [[nodiscard]] std::optional<double> estimate_us(const Problem& problem, const Rates& rates) const override {
    // In the time of one fp32 operation.
    constexpr double kCostOfOutput = 100;
    constexpr double kCostOfTerm = 10;
    constexpr double kCostOfLine = 8;
    constexpr double kBatchLatencyUs = 0.7;
    constexpr double kMemorySlowdown = 1.4;
    if (!is_covered(problem)) return std::nullopt;
    const auto terms = static_cast<double>(problem.depth());
    const double cost = kCostOfOutput + terms * (kCostOfTerm + kCostOfLine * lines_per_load(problem));
    const double issuing_us = static_cast<double>(product(problem.out.shape)) * cost / rates.fp32_flops;
    return std::max(issuing_us, kMemorySlowdown * memory_us(problem, rates)) +
           std::ceil(terms / kBatch) * kBatchLatencyUs + 2 * rates.launch_us;
  }

  [[nodiscard]] std::vector<Settings> propose(Stream& /*stream*/, const Problem& /*problem*/,
                                              Tune /*effort*/) const override {
    return {Settings()};
  }

  [[nodiscard]] std::unique_ptr<Kernel> build(Stream& /*stream*/, const Problem& problem,
                                              const KernelSpec& /*spec*/) const override {
    if (problem.out.dtype == DType::fp16) return std::make_unique<TinyKernel<__half>>(problem);
    if (problem.out.dtype == DType::bf16) return std::make_unique<TinyKernel<__nv_bfloat16>>(problem);
    return std::make_unique<TinyKernel<float>>(problem);
  }
};

}  // namespace

std::unique_ptr<KernelFamily> make_tiny() { return std::make_unique<TinyFamily>(); }

}  // namespace fkq::cuda
