// The two kernels behind every map. Crop, pad, transpose, convert and the whole epilogue take one pass.
#pragma once

#include "kernels/cuda/own/chunk.cuh"
#include "kernels/runtime/map_axes.h"

namespace fkq::cuda {

inline constexpr int kMapThreads = 256;
inline constexpr int kChunksPerThread = 2;
inline constexpr int kTileValues = kMapThreads * kChunksPerThread * kChunk;

struct MapParameters {
  std::array<const void*, kRoleCount> inputs;
  void* out;
  Prefetch prefetch;
  Epilogue epilogue;
  Scalars scalars;
  std::array<DType, kRoleCount> dtypes;
  DType out_dtype;

  /// The output's fastest axis, and for tiles the source's.
  MapAxis inner;
  MapAxis cross;
  /// Rows: the chunks in one. Tiles: how many lie along each of those two axes.
  Divisor inner_pieces;
  Divisor cross_pieces;
  /// Rows: how many chunks there are in all.
  int chunks;
  /// The output's rows do not all start on a chunk boundary.
  bool is_ragged;
  /// Tiles: the logarithm of a tile's length along `inner`, in chunks.
  int inner_shift;

  /// The other axes, fastest first.
  int outer_rank;
  std::array<Divisor, kMaxRank> outer_sizes;
  std::array<MapAxis, kMaxRank> outer;
};

/// Where a row starts in each operand. Only the roles below `kRoles` are tracked.
template <int kRoles>
struct Place {
  FKQ_DEVICE void move(const MapAxis& axis, int steps) {
    out += steps * axis.out_stride;
    FKQ_UNROLL
    for (int role = 0; role < kRoles; ++role) inputs[role] += steps * axis.strides[role];
    inside = inside && steps >= axis.first && steps < axis.end;
  }

  FKQ_DEVICE void move_outer(const MapParameters& p, int number) {
    for (int axis = 0; axis < p.outer_rank; ++axis) move(p.outer[axis], p.outer_sizes[axis].take(number));
  }

  std::int64_t out = 0;
  std::int64_t inputs[kRoles] = {};
  bool inside = true;
};

/// The part of a chunk that starts at `start` and takes steps of 2^`shift` that lies in `first`..`end`.
FKQ_DEVICE Span span_of(std::int64_t row, std::int64_t stride, std::int64_t start, std::int64_t first, std::int64_t end,
                        int shift = 0) {
  const auto steps_to = [&](std::int64_t place) {
    return static_cast<int>(std::clamp<std::int64_t>((place - start + (1 << shift) - 1) >> shift, 0, int{kChunk}));
  };
  return {row + start * stride, stride << shift, steps_to(first), steps_to(end)};
}

/// Moves values of type `T` as they are.
template <class T>
struct Copying {
  using Held = T;
  static constexpr int kRoles = 1;

  static FKQ_DEVICE Chunk<T> load(const MapParameters& p, const Span& span) {
    return load_chunk<T>(p.inputs[kA], span);
  }

  template <class SpanOf>
  static FKQ_DEVICE void finish(const MapParameters& p, const Chunk<T>& chunk, const Span& out,
                                SpanOf /*span_of_input*/) {
    store_chunk(p.out, out, chunk);
  }
};

/// The usual epilogue, with every operand of type `T`.
template <class T>
struct Finishing : Copying<T> {
  static constexpr int kRoles = kBias + 1;

  template <class SpanOf>
  static FKQ_DEVICE void finish(const MapParameters& p, const Chunk<T>& chunk, const Span& out, SpanOf span_of_input) {
    Chunk<T> addend{};
    Chunk<T> bias{};
    if (p.inputs[kAddend] != nullptr) addend = load_chunk<T>(p.inputs[kAddend], span_of_input(kAddend));
    if (p.inputs[kBias] != nullptr) {
      const Span span = span_of_input(kBias);
      if (span.stride == 0) {
        const T one = static_cast<const T*>(p.inputs[kBias])[span.offset];
        FKQ_UNROLL
        for (int i = 0; i < kChunk; ++i) bias[i] = one;
      } else {
        bias = load_chunk<T>(p.inputs[kBias], span);
      }
    }
    Chunk<float> values;
    FKQ_UNROLL
    for (int i = 0; i < kChunk; ++i) {
      values[i] =
          p.epilogue.alpha * cast<float>(chunk[i]) + (p.epilogue.beta * cast<float>(addend[i]) + cast<float>(bias[i]));
    }
    p.epilogue.activate(values);
    store_chunk(p.out, out, cast<T>(values));
  }
};

/// Any types and any epilogue, computed in `Real`.
template <class Real>
struct Converting {
  using Held = Real;
  static constexpr int kRoles = kRoleCount;

  static FKQ_DEVICE Chunk<Real> load(const MapParameters& p, const Span& span) {
    return load_any_chunk<Real>(p.dtypes[kA], p.inputs[kA], span);
  }

  template <class SpanOf>
  static FKQ_DEVICE void finish(const MapParameters& p, Chunk<Real> values, const Span& out, SpanOf span_of_input) {
    FKQ_UNROLL
    for (int i = 0; i < kChunk; ++i) values[i] *= static_cast<Real>(p.scalars.alpha);
    for (int role = kScaleB; role >= kAddend; --role) {
      if (p.inputs[role] == nullptr) continue;
      const Chunk<Real> other = load_any_chunk<Real>(p.dtypes[role], p.inputs[role], span_of_input(role));
      const auto weight = static_cast<Real>(role == kAddend ? p.scalars.beta : 1);
      FKQ_UNROLL
      for (int i = 0; i < kChunk; ++i)
        values[i] = role >= kScaleA ? values[i] * other[i] : values[i] + weight * other[i];
    }
    const Activation activation = p.epilogue.activation;
    FKQ_UNROLL
    for (int i = 0; i < kChunk; ++i) {
      values[i] = activation <= Activation::relux
                      ? activate(std::min(activation, Activation::relux), values[i], static_cast<Real>(p.scalars.clip))
                      : activate_smoothly(activation, values[i]);
    }
    store_any_chunk(p.out_dtype, p.out, out, values);
  }
};

template <class Policy>
FKQ_DEVICE void finish_chunk(const MapParameters& p, const Chunk<typename Policy::Held>& chunk,
                             const Place<Policy::kRoles>& place, std::int64_t start, int shift = 0) {
  const Span out = span_of(place.out, p.inner.out_stride, start, 0, p.inner.size, shift);
  if (out.first >= out.end) return;
  Policy::finish(p, chunk, out, [&](int role) {
    const std::int64_t stride = p.inner.strides[role];
    return Span{place.inputs[role] + start * stride, stride << shift, out.first, out.end};
  });
}

/// For a source that runs the same way as the output, or nowhere. Chunks are shifted so that stores are aligned;
/// loads that are not go value by value, which L1 absorbs.
template <class Policy>
__global__ void __launch_bounds__(kMapThreads) map_rows(const __grid_constant__ MapParameters p) {
  p.prefetch.start();
  Place<Policy::kRoles> places[kChunksPerThread];
  std::int64_t starts[kChunksPerThread];
  FKQ_UNROLL
  for (int turn = 0; turn < kChunksPerThread; ++turn) {
    int number = static_cast<int>((blockIdx.x * kChunksPerThread + turn) * kMapThreads + threadIdx.x);
    const bool exists = number < p.chunks;
    starts[turn] = std::int64_t{p.inner_pieces.take(number)} * kChunk;
    places[turn].move_outer(p, number);
    if (p.is_ragged) starts[turn] -= places[turn].out % kChunk;
    if (!exists) starts[turn] = p.inner.size;
  }
  await_inputs();
  admit_next_kernel();
  Chunk<typename Policy::Held> chunks[kChunksPerThread];
  FKQ_UNROLL
  for (int turn = 0; turn < kChunksPerThread; ++turn) {
    chunks[turn] = Policy::load(p, span_of(places[turn].inputs[kA], p.inner.strides[kA], starts[turn], p.inner.first,
                                           places[turn].inside ? p.inner.end : 0));
  }
  FKQ_UNROLL
  for (int turn = 0; turn < kChunksPerThread; ++turn) finish_chunk<Policy>(p, chunks[turn], places[turn], starts[turn]);
}

/// For a source that runs across the output: a block reads a tile one way and writes it the other.
template <class Policy>
__global__ void __launch_bounds__(kMapThreads) map_tiles(const __grid_constant__ MapParameters p) {
  using Held = typename Policy::Held;
  constexpr int kTileShift = std::countr_zero(unsigned{kTileValues / kChunk / kChunk});
  p.prefetch.start();
  const int cross_shift = kTileShift - p.inner_shift;
  int number = static_cast<int>(blockIdx.x);
  const int inner_start = p.inner_pieces.take(number) * kChunk << p.inner_shift;
  const int cross_start = p.cross_pieces.take(number) * kChunk << cross_shift;
  Place<Policy::kRoles> corner;
  corner.move_outer(p, number);
  // Chunks of the output's rows, permuted so that threads writing down a column hit different banks.
  const auto cell = [&](int cross, int inner) {
    const int chunk = ((cross << p.inner_shift) + inner / kChunk) ^ (cross / kChunk % 8);
    return reinterpret_cast<Held*>(shared_memory()) + chunk * kChunk + inner % kChunk;
  };
  await_inputs();
  admit_next_kernel();

  Chunk<Held> chunks[kChunksPerThread];
  FKQ_UNROLL
  for (int turn = 0; turn < kChunksPerThread; ++turn) {
    const int slot = turn * kMapThreads + static_cast<int>(threadIdx.x);
    Place<Policy::kRoles> place = corner;
    place.move(p.inner, inner_start + (slot >> cross_shift));
    chunks[turn] =
        Policy::load(p, span_of(place.inputs[kA], 1, cross_start + (slot & ((1 << cross_shift) - 1)) * kChunk,
                                p.cross.first, place.inside ? p.cross.end : 0));
  }
  FKQ_UNROLL
  for (int turn = 0; turn < kChunksPerThread; ++turn) {
    const int slot = turn * kMapThreads + static_cast<int>(threadIdx.x);
    const int cross = (slot & ((1 << cross_shift) - 1)) * kChunk;
    FKQ_UNROLL
    for (int i = 0; i < kChunk; ++i) *cell(cross + i, slot >> cross_shift) = chunks[turn][i];
  }
  __syncthreads();

  FKQ_UNROLL
  for (int turn = 0; turn < kChunksPerThread; ++turn) {
    const int slot = turn * kMapThreads + static_cast<int>(threadIdx.x);
    const int cross = slot >> p.inner_shift;
    const int piece = slot & ((1 << p.inner_shift) - 1);
    if (cross_start + cross >= p.cross.size) continue;
    Place<Policy::kRoles> place = corner;
    place.move(p.cross, cross_start + cross);
    // Where whole chunks cannot be stored, neighbouring threads take neighbouring values instead.
    Chunk<Held> chunk;
    if (p.is_ragged) {
      FKQ_UNROLL
      for (int i = 0; i < kChunk; ++i) chunk[i] = *cell(cross, piece + (i << p.inner_shift));
    } else {
      chunk = load_vector<kChunk>(cell(cross, piece * kChunk));
    }
    finish_chunk<Policy>(p, chunk, place, inner_start + (p.is_ragged ? piece : piece * kChunk),
                         p.is_ragged ? p.inner_shift : 0);
  }
}

}  // namespace fkq::cuda
