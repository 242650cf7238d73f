// Reading and writing one value of any dtype, with the same rounding on the host and on a device.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "kernels/base/types.h"

namespace fkq {

template <class To, class From>
FKQ_PORTABLE To same_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

FKQ_PORTABLE double power_of_two(int exponent) {
  return same_bits<double>(static_cast<std::uint64_t>(exponent + 1023) << 52);
}

/// A binary float with a sign, `kExponentBits` and `kFractionBits`, whose finite codes end at `kLargest`.
/// The 8-bit types saturate, as the libraries' do; the others overflow to infinity.
template <int kExponentBits, int kFractionBits, unsigned kLargest>
struct SmallFloat {
  static constexpr int kBias = (1 << (kExponentBits - 1)) - 1;
  static constexpr unsigned kSign = 1U << (kExponentBits + kFractionBits);
  static constexpr unsigned kNan = kSign - 1;
  static constexpr bool kSaturates = kSign == 0x80;

  static FKQ_PORTABLE double decode(unsigned code) {
    const unsigned magnitude = code & ~kSign;
    const int exponent = static_cast<int>(magnitude >> kFractionBits);
    const unsigned fraction = (magnitude & ((1U << kFractionBits) - 1)) | (exponent > 0 ? 1U << kFractionBits : 0);
    double value = fraction * power_of_two((exponent > 0 ? exponent : 1) - kBias - kFractionBits);
    if (magnitude > kLargest) value = magnitude == kLargest + 1 && fraction == 1U << kFractionBits ? INFINITY : NAN;
    return (code & kSign) != 0 ? -value : value;
  }

  static FKQ_PORTABLE unsigned encode(double value) {
    if (std::isnan(value)) return kNan;
    const auto bits = same_bits<std::uint64_t>(value);
    int exponent = static_cast<int>((bits >> 52) & 0x7ff) - 1023;
    if (exponent < 1 - kBias) exponent = 1 - kBias;
    unsigned code = kLargest + 1;
    if (exponent <= kBias + 1) {
      // A fraction that rounds up to the next power of two carries into the exponent by itself.
      const auto fraction = static_cast<unsigned>(rint(fabs(value) * power_of_two(kFractionBits - exponent)));
      code = (static_cast<unsigned>(exponent + kBias - 1) << kFractionBits) + fraction;
    }
    if (code > kLargest) code = kSaturates ? kLargest : kLargest + 1;
    return code | (bits >> 63 != 0 ? kSign : 0);
  }
};

using Fp16 = SmallFloat<5, 10, 0x7bff>;
using Bf16 = SmallFloat<8, 7, 0x7f7f>;
using Fp8E4M3 = SmallFloat<4, 3, 0x7e>;
using Fp8E5M2 = SmallFloat<5, 2, 0x7b>;

FKQ_PORTABLE double clamped(double value, double least, double most) {
  if (value < least) return least;
  return value > most ? most : value;
}

FKQ_PORTABLE std::int8_t to_int8(double value) {
  return static_cast<std::int8_t>(std::isnan(value) ? 0 : rint(clamped(value, -128, 127)));
}

inline constexpr double kLeastInt32 = -0x1p31;
inline constexpr double kMostInt32 = 0x1p31 - 1;

/// Saturates, which lets `require_sums_fit` find a sum that is too large.
FKQ_PORTABLE std::int32_t to_int32(double value) {
  return static_cast<std::int32_t>(std::isnan(value) ? 0 : clamped(value, kLeastInt32, kMostInt32));
}

FKQ_PORTABLE double load(DType dtype, const void* data, std::int64_t offset) {
  switch (dtype) {
    case DType::fp64:
      return static_cast<const double*>(data)[offset];
    case DType::fp32:
      return static_cast<const float*>(data)[offset];
    case DType::fp16:
      return Fp16::decode(static_cast<const std::uint16_t*>(data)[offset]);
    case DType::bf16:
      return Bf16::decode(static_cast<const std::uint16_t*>(data)[offset]);
    case DType::fp8_e4m3:
      return Fp8E4M3::decode(static_cast<const std::uint8_t*>(data)[offset]);
    case DType::fp8_e5m2:
      return Fp8E5M2::decode(static_cast<const std::uint8_t*>(data)[offset]);
    case DType::int8:
      return static_cast<const std::int8_t*>(data)[offset];
    case DType::int32:
      return static_cast<const std::int32_t*>(data)[offset];
  }
  unreachable();
}

/// Rounds to the nearest value of `dtype`, ties to even.
FKQ_PORTABLE void store(DType dtype, void* data, std::int64_t offset, double value) {
  switch (dtype) {
    case DType::fp64:
      static_cast<double*>(data)[offset] = value;
      break;
    case DType::fp32:
      static_cast<float*>(data)[offset] = static_cast<float>(value);
      break;
    case DType::fp16:
      static_cast<std::uint16_t*>(data)[offset] = static_cast<std::uint16_t>(Fp16::encode(value));
      break;
    case DType::bf16:
      static_cast<std::uint16_t*>(data)[offset] = static_cast<std::uint16_t>(Bf16::encode(value));
      break;
    case DType::fp8_e4m3:
      static_cast<std::uint8_t*>(data)[offset] = static_cast<std::uint8_t>(Fp8E4M3::encode(value));
      break;
    case DType::fp8_e5m2:
      static_cast<std::uint8_t*>(data)[offset] = static_cast<std::uint8_t>(Fp8E5M2::encode(value));
      break;
    case DType::int8:
      static_cast<std::int8_t*>(data)[offset] = to_int8(value);
      break;
    case DType::int32:
      static_cast<std::int32_t*>(data)[offset] = to_int32(value);
  }
}

inline void convert(DType from_dtype, const void* from, DType to_dtype, void* to, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) store(to_dtype, to, i, load(from_dtype, from, i));
}

}  // namespace fkq
