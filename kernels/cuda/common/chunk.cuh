// Eight values along one axis: the unit in which maps move memory.
#pragma once

#include "kernels/cuda/common/common.cuh"

namespace fkq::cuda {

inline constexpr int kChunk = 8;

template <class T>
using Chunk = Packed<T, kChunk>;

/// Value i of a chunk lies at `offset + i * stride`, and exists if `first` <= i < `end`.
struct Span {
  std::int64_t offset;
  int stride;
  int first;
  int end;

  [[nodiscard]] FKQ_DEVICE bool is_whole() const { return first <= 0 && end >= kChunk; }
  [[nodiscard]] FKQ_DEVICE bool has(int i) const { return i >= first && i < end; }
};

template <class T>
FKQ_DEVICE bool is_vector(const T* start, const Span& span) {
  return span.stride == 1 && span.is_whole() && reinterpret_cast<std::uintptr_t>(start) % alignof(Chunk<T>) == 0;
}

/// Values that do not exist are zero.
template <class T>
FKQ_DEVICE Chunk<T> load_chunk(const void* data, const Span& span) {
  const T* const from = static_cast<const T*>(data) + span.offset;
  if (is_vector(from, span)) return load_packed<kChunk>(from);
  Vector<Word<sizeof(T)>, kChunk> values{};
  const auto* const words = reinterpret_cast<const Word<sizeof(T)>*>(from);
  if (span.stride == 1 && span.is_whole()) {
    FKQ_UNROLL
    for (int i = 0; i < kChunk; ++i) values[i] = words[i];
  } else if (span.first < span.end) {
    const auto* place = words;
    FKQ_UNROLL
    for (int i = 0; i < kChunk; ++i, place = advanced(place, span.stride)) {
      if (span.has(i)) values[i] = *place;
    }
  }
  return from_bits<Chunk<T>>(values);
}

template <class T>
FKQ_DEVICE void store_chunk(void* data, const Span& span, const Chunk<T>& chunk) {
  T* const to = static_cast<T*>(data) + span.offset;
  if (is_vector(to, span)) {
    store_packed(to, chunk);
    return;
  }
  const auto values = from_bits<Vector<Word<sizeof(T)>, kChunk>>(chunk);
  auto* place = reinterpret_cast<Word<sizeof(T)>*>(to);
  FKQ_UNROLL
  for (int i = 0; i < kChunk; ++i, place = advanced(place, span.stride)) {
    if (span.has(i)) *place = values[i];
  }
}

/// Calls `action` with a value of the type that `dtype` names.
template <class Action>
FKQ_DEVICE auto with_type(DType dtype, Action action) {
  switch (dtype) {
    case DType::fp64:
      return action(double{});
    case DType::fp32:
      return action(float{});
    case DType::fp16:
      return action(__half{});
    case DType::bf16:
      return action(__nv_bfloat16{});
    case DType::fp8_e4m3:
      return action(__nv_fp8_e4m3{});
    case DType::fp8_e5m2:
      return action(__nv_fp8_e5m2{});
    case DType::int8:
      return action(std::int8_t{});
    case DType::int32:
      return action(std::int32_t{});
  }
  unreachable();
}

template <class Real>
FKQ_DEVICE Vector<Real, kChunk> load_any_chunk(DType dtype, const void* data, const Span& span) {
  return with_type(dtype, [&](auto sample) { return unpack<Real>(load_chunk<decltype(sample)>(data, span)); });
}

template <class Real>
FKQ_DEVICE void store_any_chunk(DType dtype, void* data, const Span& span, const Vector<Real, kChunk>& values) {
  with_type(dtype, [&](auto sample) { store_chunk(data, span, pack<decltype(sample)>(values)); });
}

}  // namespace fkq::cuda
