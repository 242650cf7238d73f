// The enumerations that problems are made of. Their numbers enter keys: append, never renumber.
#pragma once

#include <cstdint>

/// Marks code that both the host and a CUDA device run.
#ifdef __CUDACC__
#define FKQ_PORTABLE __host__ __device__ __forceinline__
#else
#define FKQ_PORTABLE inline
#endif

namespace fkq {

/// `map` is the primitive behind every rearrangement and epilogue. Plans use it; jobs cannot ask for it.
enum class Op : std::uint8_t { gemm, conv, map };

enum class DType : std::uint8_t { fp64, fp32, fp16, bf16, fp8_e4m3, fp8_e5m2, int8, int32 };

enum class Activation : std::uint8_t { identity, relu, relu6, relux, sigmoid, tanh, silu, gelu, gelu_tanh };

/// How a matrix lies in memory: by its strides, or in one of cuBLASLt's interleaved orders.
enum class Order : std::uint8_t { strided, col32, col4_4r2_8c, col32_2r_4r4 };

/// Which factor of a GEMM has at most two non-zeros in every four along k.
enum class Sparse : std::uint8_t { none, a, b };

enum class Layout : std::uint8_t { channels_first, channels_last };

enum class Tune : std::uint8_t { off, automatic, now, exhaustive };

/// The inputs of a problem. A convolution's x, w and residual are `kA`, `kB` and `kAddend`.
enum Role : std::uint8_t { kA, kB, kAddend, kBias, kScaleA, kScaleB };
inline constexpr int kRoleCount = 6;

/// The values that a launch takes and a key leaves out.
struct Scalars {
  double alpha = 1;
  double beta = 1;
  double clip = 0;
};

FKQ_PORTABLE constexpr int size_of(DType dtype) {
  switch (dtype) {
    case DType::fp64:
      return 8;
    case DType::fp32:
    case DType::int32:
      return 4;
    case DType::fp16:
    case DType::bf16:
      return 2;
    default:
      return 1;
  }
}

FKQ_PORTABLE constexpr bool is_integer(DType dtype) { return dtype == DType::int8 || dtype == DType::int32; }
FKQ_PORTABLE constexpr bool is_half(DType dtype) { return dtype == DType::fp16 || dtype == DType::bf16; }
FKQ_PORTABLE constexpr bool is_fp8(DType dtype) { return dtype == DType::fp8_e4m3 || dtype == DType::fp8_e5m2; }

template <class Integer>
FKQ_PORTABLE constexpr Integer ceil_div(Integer value, Integer divisor) {
  return (value + divisor - 1) / divisor;
}

template <class Integer>
FKQ_PORTABLE constexpr Integer round_up(Integer value, Integer multiple) {
  return ceil_div(value, multiple) * multiple;
}

}  // namespace fkq
