// What all our kernels share: division, vectors, the epilogue and prefetching.
#pragma once

#include <cuda_fp8.h>

#include <algorithm>
#include <bit>

#include "kernels/cuda/own/ptx.cuh"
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

/// Values that move in one access, or in as few as they can.
template <class T, int kCount>
struct alignas(std::min<std::size_t>(16, sizeof(T) * kCount)) Vector {
  FKQ_DEVICE T& operator[](int index) { return values[index]; }
  FKQ_DEVICE const T& operator[](int index) const { return values[index]; }

  T values[kCount];
};

/// Copies through an integer type, since nvcc moves a struct of 16-bit floats value by value.
template <int kBytes>
using Word = std::conditional_t<
    kBytes >= 16, uint4,
    std::conditional_t<
        kBytes == 8, uint2,
        std::conditional_t<kBytes == 4, unsigned, std::conditional_t<kBytes == 2, std::uint16_t, std::uint8_t>>>>;

template <int kCount, class T>
FKQ_DEVICE Vector<T, kCount> load_vector(const T* from) {
  using Piece = Word<sizeof(T) * kCount>;
  Piece pieces[sizeof(T) * kCount / sizeof(Piece)];
  FKQ_UNROLL
  for (std::size_t i = 0; i < sizeof pieces / sizeof(Piece); ++i) pieces[i] = reinterpret_cast<const Piece*>(from)[i];
  Vector<T, kCount> vector;
  memcpy(static_cast<void*>(&vector), pieces, sizeof pieces);
  return vector;
}

template <int kCount, class T>
FKQ_DEVICE void store_vector(T* to, const Vector<T, kCount>& vector) {
  using Piece = Word<sizeof(T) * kCount>;
  Piece pieces[sizeof(T) * kCount / sizeof(Piece)];
  memcpy(pieces, static_cast<const void*>(&vector), sizeof pieces);
  FKQ_UNROLL
  for (std::size_t i = 0; i < sizeof pieces / sizeof(Piece); ++i) reinterpret_cast<Piece*>(to)[i] = pieces[i];
}

/// Converts as `store` does on the host.
template <class To, class From>
FKQ_DEVICE To cast(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (!std::is_arithmetic_v<From>) {
    return cast<To>(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, std::int8_t>) {
    return to_int8(value);
  } else if constexpr (std::is_same_v<To, std::int32_t>) {
    return to_int32(value);
  } else {
    return static_cast<To>(value);
  }
}

template <class To, class From, int kCount>
FKQ_DEVICE Vector<To, kCount> cast(const Vector<From, kCount>& from) {
  Vector<To, kCount> to;
  FKQ_UNROLL
  for (int i = 0; i < kCount; ++i) to[i] = cast<To>(from[i]);
  return to;
}

/// Out of line: these are long, and a kernel would otherwise hold a copy for every value in its registers.
template <class Real>
__device__ __noinline__ Real activate_smoothly(Activation activation, Real value) {
  return activate(activation, value, Real{0});
}

/// alpha, beta and the activation of one launch.
struct Epilogue {
  Epilogue() = default;
  Epilogue(Activation kind, const Scalars& scalars)
      : activation(kind), alpha(static_cast<float>(scalars.alpha)), beta(static_cast<float>(scalars.beta)) {
    if (kind == Activation::identity) return;
    least = 0;
    if (kind == Activation::relu6) most = 6;
    if (kind == Activation::relux) most = static_cast<float>(scalars.clip);
  }

  template <int kCount>
  FKQ_DEVICE void activate(Vector<float, kCount>& values) const {
    if (activation <= Activation::relux) {
      FKQ_UNROLL
      for (int i = 0; i < kCount; ++i) values[i] = clamp_keeping_nan(values[i], least, most);
    } else {
      FKQ_UNROLL
      for (int i = 0; i < kCount; ++i) values[i] = activate_smoothly(activation, values[i]);
    }
  }

  Activation activation = Activation::identity;
  float alpha = 1;
  float beta = 1;
  float least = -INFINITY;
  float most = INFINITY;
};

/// A bias of fp32 or of the kernel's own type, or none.
template <class T>
struct Bias {
  Bias() = default;
  Bias(const Problem& problem, const Arguments& arguments)
      : data(arguments.inputs[kBias]), is_fp32(problem.has(kBias) && problem.inputs[kBias]->dtype == DType::fp32) {}

  FKQ_DEVICE float operator[](int index) const {
    if (data == nullptr) return 0;
    return is_fp32 ? static_cast<const float*>(data)[index] : cast<float>(static_cast<const T*>(data)[index]);
  }

  const void* data = nullptr;
  bool is_fp32 = false;
};

/// Whether factors and output share one type, and the epilogue is one that `Epilogue` and `Bias` cover, with an addend
/// that lies as the output does.
inline bool has_plain_epilogue(const Problem& problem) {
  const DType dtype = problem.out.dtype;
  const auto& bias = problem.inputs[kBias];
  const auto& addend = problem.inputs[kAddend];
  return problem.a().dtype == dtype && problem.b().dtype == dtype && !problem.has_scales() &&
         (!bias || bias->dtype == dtype || bias->dtype == DType::fp32) &&
         (!addend || (addend->dtype == dtype && addend->strides == problem.out.strides &&
                      addend->alignment >= problem.out.alignment));
}

/// Asks for the start of each input while the kernel ahead is still running. A small problem then waits for device
/// memory once at most, instead of once for each round of loads.
struct Prefetch {
  static constexpr int kPiece = 4096;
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
  }

  /// The first blocks of the grid share the work.
  FKQ_DEVICE void start() const {
    const unsigned block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
    if (block >= kBlocks || threadIdx.x >= 32) return;
    const int blocks = static_cast<int>(std::min<unsigned>(gridDim.x * gridDim.y * gridDim.z, kBlocks));
    FKQ_UNROLL
    for (int role = 0; role < kRoles; ++role) {
      for (int at = static_cast<int>(block + threadIdx.x * blocks) * kPiece; at < sizes[role];
           at += 32 * blocks * kPiece) {
        prefetch(starts[role] + at, std::min(int{kPiece}, sizes[role] - at));
      }
    }
  }

  const std::byte* starts[kRoles] = {};
  int sizes[kRoles] = {};
};

}  // namespace fkq::cuda
