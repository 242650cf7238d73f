// What all our kernels share: division, the epilogue and prefetching.
#pragma once

#include <bit>

#include "kernels/cuda/common/vector.cuh"
#include "kernels/runtime/family.h"

namespace fkq::cuda {

/// Our fast kernels index with 32 bits, and leave room for a tile's overhang.
inline constexpr std::int64_t kMostIndexed = (std::int64_t{1} << 31) - (std::int64_t{1} << 20);

/// Divides numbers below 2^31 with a multiplication and a shift.
struct Divisor {
  Divisor() = default;
  explicit Divisor(std::int64_t divisor)
      : value(static_cast<int>(divisor)),
        shift(static_cast<int>(std::bit_width(static_cast<unsigned>(divisor - 1)))),
        multiplier(static_cast<unsigned>((((std::uint64_t{1} << shift) - divisor) << 32) / divisor + 1)) {}

  [[nodiscard]] FKQ_DEVICE int divide(int number) const {
    return static_cast<int>((__umulhi(number, multiplier) + number) >> shift);
  }

  /// Returns the remainder, and leaves the quotient in `number`.
  FKQ_DEVICE int take(int& number) const {
    const int whole = number;
    number = divide(whole);
    return whole - number * value;
  }

  int value = 1;
  int shift = 0;
  unsigned multiplier = 1;
};

/// Takes an index apart into axes, from the fastest, and gives its offset.
struct Places {
  static constexpr int kAxes = 1 + kSpatialRank;

  [[nodiscard]] FKQ_DEVICE int offset(int index) const {
    int total = 0;
    FKQ_UNROLL
    for (int axis = 0; axis < kAxes - 1; ++axis) total += sizes[axis].take(index) * strides[axis];
    return total + index * strides[kAxes - 1];
  }

  std::array<Divisor, kAxes> sizes;
  std::array<int, kAxes> strides;
};

/// Out of line: it is long, and a kernel would otherwise hold a copy for every value in its registers.
template <class Real>
__device__ __noinline__ Real activate_exactly(Activation activation, Real value, Real clip) {
  return activate(activation, value, clip);
}

/// alpha, beta and the activation of one launch.
struct Epilogue {
  Epilogue() = default;
  Epilogue(Activation kind, const Scalars& scalars)
      : activation(kind), alpha(static_cast<float>(scalars.alpha)), beta(static_cast<float>(scalars.beta)) {
    if (kind != Activation::identity) least = 0;
    if (kind == Activation::relu6) most = 6;
    if (kind == Activation::relux) most = static_cast<float>(scalars.clip);

    if (kind == Activation::gelu_tanh) cubic = 0.044715F * (linear = 1.5957691216F);
  }

  /// Whether `activate` has code for it. Any other is left to a map, which calls `activate_exactly`.
  static bool covers(Activation kind) { return kind <= Activation::gelu_tanh; }

  [[nodiscard]] FKQ_DEVICE bool only_clamps() const { return activation <= Activation::relux; }

  template <int kCount>
  FKQ_DEVICE void clamp(Vector<float, kCount>& values) const {
    FKQ_UNROLL
    for (int i = 0; i < kCount; ++i) values[i] = clamp_keeping_nan(values[i], least, most);
  }

  template <int kCount>
  FKQ_DEVICE void activate(Vector<float, kCount>& values) const {
    if (only_clamps()) {
      clamp(values);
    } else if (activation == Activation::gelu) {
      FKQ_UNROLL
      for (int i = 0; i < kCount; ++i) values[i] *= normal_share_below(values[i]);
    } else if (activation == Activation::tanh) {
      FKQ_UNROLL
      for (int i = 0; i < kCount; ++i) values[i] = activate_exactly(Activation::tanh, values[i], 0.0F);
    } else {
      FKQ_UNROLL
      for (int i = 0; i < kCount; ++i)
        values[i] = gate(values[i]) * (activation == Activation::sigmoid ? 1 : values[i]);
    }
  }

  /// Gives what `clamp` and `pack` would, without a branch.
  template <class T, int kCount>
  [[nodiscard]] FKQ_DEVICE Packed<T, kCount> clamp_and_pack(Vector<float, kCount>& values) const {
    if constexpr (sizeof(T) == 2 && kCount % 2 == 0) {
      Vector<unsigned, kCount / 2> pairs;
      FKQ_UNROLL
      for (int i = 0; i < kCount; i += 2) {
        const auto raised = __hmax2_nan(to_pair<T>(values[i], values[i + 1]), to_pair<T>(least, least));
        pairs[i / 2] = from_bits<unsigned>(__hmin2_nan(raised, to_pair<T>(most, most)));
      }
      return from_bits<Packed<T, kCount>>(pairs);
    } else {
      clamp(values);
      return pack<T>(values);
    }
  }

  /// Gives what `activate` and `pack` would. A clamp takes fewer instructions once 16-bit values are in pairs.
  template <class T, int kCount>
  [[nodiscard]] FKQ_DEVICE Packed<T, kCount> activate_and_pack(Vector<float, kCount>& values) const {
    if (activation == Activation::identity) return pack<T>(values);
    if constexpr (sizeof(T) == 2) {
      if (only_clamps()) {
        const auto mosts = from_bits<unsigned>(to_pair<T>(most, most));
        Vector<unsigned, kCount / 2> pairs;
        FKQ_UNROLL
        for (int i = 0; i < kCount; i += 2) pairs[i / 2] = to_clamped_pair<T>(values[i], values[i + 1], mosts);
        return from_bits<Packed<T, kCount>>(pairs);
      }
    }
    activate(values);
    return pack<T>(values);
  }

  Activation activation = Activation::identity;
  float alpha = 1;
  float beta = 1;
  float least = -INFINITY;
  float most = INFINITY;
  float linear = 1;
  float cubic = 0;

 private:
  /// The sigmoid of `linear` x + `cubic` x^3, which SiLU and the tanh form of GELU are made from too.
  [[nodiscard]] FKQ_DEVICE float gate(float value) const {
    const float tame = clamp_keeping_nan(value, -100, 100);
    return __fdividef(1, 1 + __expf(-tame * (linear + cubic * tame * tame)));
  }

  /// Abramowitz and Stegun's formula 26.2.17, which is off by less than 7.5e-8.
  static FKQ_DEVICE float normal_share_below(float value) {
    const float t = __fdividef(1, 1 + 0.2316419F * fabsf(value));
    const float series =
        t * (0.319381530F + t * (-0.356563782F + t * (1.781477937F + t * (-1.821255978F + t * 1.330274429F))));
    const float tail = 0.3989422804F * __expf(-0.5F * value * value) * series;
    return value < 0 ? tail : 1 - tail;
  }
};

/// A value for each filter, of fp32 or of the kernel's own type. If the problem lacks that input, each is `kAbsent`.
template <Role kRole, int kAbsent>
struct FilterValues {
  FilterValues() = default;
  FilterValues(const Problem& problem, const Arguments& arguments)
      : data(problem.has(kRole) ? arguments.inputs[kRole] : nullptr),
        is_fp32(problem.has(kRole) && problem.inputs[kRole]->dtype == DType::fp32) {}

  /// Whether this can read the problem's input: it is absent, or of one of those types and without gaps.
  static bool covers(const Problem& problem) {
    const auto& input = problem.inputs[kRole];
    if (!input) return true;
    const bool has_gaps = input->span() != product(distinct(*input).shape);
    return !has_gaps && (input->dtype == problem.out.dtype || input->dtype == DType::fp32);
  }

  template <class T>
  [[nodiscard]] FKQ_DEVICE float at(int index) const {
    if (data == nullptr) return kAbsent;
    return is_fp32 ? static_cast<const float*>(data)[index] : cast<float>(static_cast<const T*>(data)[index]);
  }

  const void* data = nullptr;
  bool is_fp32 = false;
};
using Bias = FilterValues<kBias, 0>;
using Scale = FilterValues<kScaleB, 1>;

/// Whether `Epilogue`, `Bias` and `Scale` cover all that follows the product, with an addend that lies as the output
/// does.
inline bool has_plain_finish(const Problem& problem) {
  const Operand& out = problem.out;
  const auto& addend = problem.inputs[kAddend];
  if (!Epilogue::covers(problem.activation) || !Bias::covers(problem) || !Scale::covers(problem)) return false;
  if (problem.has(kScaleA) || problem.gate) return false;
  return !addend ||
         (addend->dtype == out.dtype && addend->strides == out.strides && addend->alignment >= out.alignment);
}

/// The same, and factors and output share one type.
inline bool has_plain_epilogue(const Problem& problem) {
  return problem.a().dtype == problem.out.dtype && problem.b().dtype == problem.out.dtype && has_plain_finish(problem);
}

/// Asks for the start of each input while the kernel ahead is still running. A small problem then waits for device
/// memory once at most, instead of once for each round of loads.
struct Prefetch {
  static constexpr int kPiece = 8192;
  static constexpr int kBlocks = 128;
  static constexpr int kRoles = kBias + 1;
  static constexpr std::int64_t kUsualBytes = std::int64_t{8} << 20;

  Prefetch() = default;
  Prefetch(const Problem& problem, const Arguments& arguments, std::int64_t most_bytes = kUsualBytes) {
    for (int role = 0; role < kRoles; ++role) {
      const auto& input = problem.inputs[role];
      if (!input || input->alignment < kFullAlignment) continue;
      starts[role] = static_cast<const std::byte*>(arguments.inputs[role]);
      sizes[role] = static_cast<int>(std::min(input->bytes(), most_bytes)) / kFullAlignment * kFullAlignment;
    }
    if (const auto& input = problem.inputs[kScaleB]; input && input->alignment >= kFullAlignment) {
      scale = arguments.inputs[kScaleB];
      scale_size = static_cast<int>(std::min({input->bytes(), most_bytes, std::int64_t{kPiece}})) / kFullAlignment *
                   kFullAlignment;
    }
  }

  /// For a kernel that reads a copy of that input.
  void replace(Role role, const void* start, std::int64_t bytes) {
    starts[role] = static_cast<const std::byte*>(start);
    sizes[role] = static_cast<int>(std::min(bytes, kUsualBytes));
  }

  /// The first blocks of the grid share the work, with a warp to each input. That of the bias takes the scale too.
  FKQ_DEVICE void start(int first_warp = 0) const {
    const unsigned block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
    const unsigned role = threadIdx.x / 32 - first_warp;
    if (block >= kBlocks || threadIdx.x % 32 != 0 || role >= kRoles) return;
    if (scale_size > 0 && block == 0 && role == kBias) prefetch(scale, scale_size);
    const int blocks = static_cast<int>(std::min<unsigned>(gridDim.x * gridDim.y * gridDim.z, unsigned{kBlocks}));
#pragma unroll 1
    for (int at = static_cast<int>(block) * kPiece; at < sizes[role]; at += blocks * kPiece) {
      prefetch(starts[role] + at, std::min(int{kPiece}, sizes[role] - at));
    }
  }

  const std::byte* starts[kRoles] = {};
  int sizes[kRoles] = {};
  const void* scale = nullptr;
  int scale_size = 0;
};

}  // namespace fkq::cuda
