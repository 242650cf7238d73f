// Eight values along one axis: the unit in which maps move memory.
#pragma once

#include "kernels/cuda/own/common.cuh"

namespace fkq::cuda {

inline constexpr int kChunk = 8;

template <class T>
using Chunk = Vector<T, kChunk>;

/// Value i of a chunk lies at `offset + i * stride`, and exists if `first` <= i < `end`.
struct Span {
  std::int64_t offset;
  std::int64_t stride;
  int first;
  int end;

  [[nodiscard]] FKQ_DEVICE bool has(int i) const { return i >= first && i < end; }
  [[nodiscard]] FKQ_DEVICE bool is_whole_run() const { return stride == 1 && first <= 0 && end >= kChunk; }
};

template <class Unit>
FKQ_DEVICE bool is_aligned(const void* pointer) {
  return reinterpret_cast<std::uintptr_t>(pointer) % alignof(Unit) == 0;
}

/// Values that do not exist are zero.
template <class T>
FKQ_DEVICE Chunk<T> load_chunk(const void* data, const Span& span) {
  const T* from = static_cast<const T*>(data) + span.offset;
  if (span.is_whole_run() && is_aligned<Chunk<T>>(from)) return load_vector<kChunk>(from);
  Chunk<T> chunk{};
  FKQ_UNROLL
  for (int i = 0; i < kChunk; ++i, from += span.stride) {
    if (span.has(i)) chunk[i] = *from;
  }
  return chunk;
}

template <class T>
FKQ_DEVICE void store_chunk(void* data, const Span& span, const Chunk<T>& chunk) {
  T* to = static_cast<T*>(data) + span.offset;
  if (span.is_whole_run() && is_aligned<Chunk<T>>(to)) {
    store_vector(to, chunk);
    return;
  }
  FKQ_UNROLL
  for (int i = 0; i < kChunk; ++i, to += span.stride) {
    if (span.has(i)) *to = chunk[i];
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
    default:
      return action(std::int32_t{});
  }
}

template <class Real>
FKQ_DEVICE Chunk<Real> load_any_chunk(DType dtype, const void* data, const Span& span) {
  return with_type(dtype, [&](auto sample) { return cast<Real>(load_chunk<decltype(sample)>(data, span)); });
}

template <class Real>
FKQ_DEVICE void store_any_chunk(DType dtype, void* data, const Span& span, const Chunk<Real>& chunk) {
  with_type(dtype, [&](auto sample) { store_chunk(data, span, cast<decltype(sample)>(chunk)); });
}

}  // namespace fkq::cuda
