// Several values at once: as numbers to compute with, and as the words in which they move.
#pragma once

#include <cuda_fp8.h>

#include <algorithm>
#include <numeric>

#include "kernels/cuda/common/ptx.cuh"
#include "kernels/problem/view.h"

namespace fkq::cuda {

template <class T, int kCount>
struct Vector {
  FKQ_DEVICE T& operator[](int index) { return values[index]; }
  FKQ_DEVICE const T& operator[](int index) const { return values[index]; }

  T values[kCount];
};

template <int kBytes>
using Word = std::conditional_t<
    kBytes >= 16, uint4,
    std::conditional_t<
        kBytes == 8, uint2,
        std::conditional_t<kBytes == 4, unsigned, std::conditional_t<kBytes == 2, std::uint16_t, std::uint8_t>>>>;

/// Values as they lie in memory. nvcc would keep each 16-bit value of a `Vector` in a register of its own.
template <class T, int kCount>
struct Packed {
  using Piece = Word<std::gcd(sizeof(T) * kCount, sizeof(uint4))>;

  Piece pieces[sizeof(T) * kCount / sizeof(Piece)];
};

/// The address is a multiple of the values' size in all, or of 16.
template <int kCount, class T>
FKQ_DEVICE Packed<T, kCount> load_packed(const T* from) {
  return *reinterpret_cast<const Packed<T, kCount>*>(from);
}

template <int kCount, class T>
FKQ_DEVICE void store_packed(T* to, const Packed<T, kCount>& packed) {
  *reinterpret_cast<Packed<T, kCount>*>(to) = packed;
}

/// See `store_if`.
template <int kCount, class T>
FKQ_DEVICE void store_packed_if(bool is_wanted, T* to, const Packed<T, kCount>& packed) {
  using Piece = typename Packed<T, kCount>::Piece;
  FKQ_UNROLL
  for (std::size_t i = 0; i < sizeof(packed) / sizeof(Piece); ++i)
    store_if(is_wanted, reinterpret_cast<Piece*>(to) + i, packed.pieces[i]);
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

template <class To, class From>
FKQ_DEVICE To from_bits(const From& from) {
  static_assert(sizeof(To) <= sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), static_cast<const void*>(&from), sizeof to);
  return to;
}

template <class To, class T, int kCount>
FKQ_DEVICE Vector<To, kCount> unpack(const Packed<T, kCount>& packed) {
  const auto values = from_bits<Vector<T, kCount>>(packed);
  Vector<To, kCount> converted;
  FKQ_UNROLL
  for (int i = 0; i < kCount; ++i) converted[i] = cast<To>(values[i]);
  return converted;
}

/// Two values of a 16-bit type, rounded by one instruction.
template <class T>
FKQ_DEVICE auto to_pair(float first, float second) {
  if constexpr (std::is_same_v<T, __half>) {
    return __floats2half2_rn(first, second);
  } else {
    return __floats2bfloat162_rn(first, second);
  }
}

template <class T, class From, int kCount>
FKQ_DEVICE Packed<T, kCount> pack(const Vector<From, kCount>& values) {
  if constexpr (sizeof(T) == 2 && std::is_same_v<From, float> && kCount % 2 == 0) {
    Vector<unsigned, kCount / 2> pairs;
    FKQ_UNROLL
    for (int i = 0; i < kCount / 2; ++i) pairs[i] = from_bits<unsigned>(to_pair<T>(values[2 * i], values[2 * i + 1]));
    return from_bits<Packed<T, kCount>>(pairs);
  } else {
    Vector<T, kCount> converted;
    FKQ_UNROLL
    for (int i = 0; i < kCount; ++i) converted[i] = cast<T>(values[i]);
    return from_bits<Packed<T, kCount>>(converted);
  }
}

/// See `load_unless`.
template <int kCount, class T>
FKQ_DEVICE Packed<T, kCount> load_packed_unless(const T* from, unsigned obstacles) {
  return from_bits<Packed<T, kCount>>(load_unless<sizeof(T) * kCount>(from, obstacles));
}

}  // namespace fkq::cuda
