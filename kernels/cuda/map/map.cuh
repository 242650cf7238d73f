// The kernels behind every map. Crop, pad, transpose, convert and the whole epilogue take one pass.
#pragma once

#include "kernels/cuda/common/chunk.cuh"

namespace fkq::cuda {

inline constexpr int kMapThreads = 128;
inline constexpr int kChunksPerThread = 4;
inline constexpr int kTileValues = kMapThreads * kChunksPerThread * kChunk;

/// A `MapAxis` in 32 bits. Offsets, which are sums over several axes, still take 64.
struct NarrowAxis {
  int size;
  int first;
  int end;
  int out_stride;
  std::array<int, kValueRoleCount> strides;
};

struct MapParameters {
  std::array<const void*, kValueRoleCount> inputs;
  void* out;
  Prefetch prefetch;
  Epilogue epilogue;
  Scalars scalars;
  std::array<DType, kValueRoleCount> dtypes;
  DType out_dtype;

  /// The output's fastest axis; and for tiles the source's, for rows the output's second fastest.
  NarrowAxis inner;
  NarrowAxis cross;
  /// Pairs: from the first value of one to the second. `inner` then runs through all the pairs along `cross`.
  NarrowAxis pair;
  /// Rows: the chunks in one, and how many rows follow each other along `cross`. Tiles: how many lie along each axis.
  Divisor inner_pieces;
  Divisor cross_pieces;
  /// Rows and pairs: how many chunks of the source there are in all, with a pair counted once.
  int chunks;
  /// The output's rows do not all start on a chunk boundary.
  bool is_ragged;
  /// Tiles: the logarithm of a tile's length along `inner`, in chunks.
  int inner_shift;
  /// Columns: the place in `outer` of an axis without strides, which counts the lines of a row. `chunks` counts all.
  int line_axis;

  /// The other axes, fastest first.
  int outer_rank;
  std::array<Divisor, kMaxRank> outer_sizes;
  std::array<NarrowAxis, kMaxRank> outer;
};

/// A place in each operand. Only the roles below `kRoles` are tracked.
template <int kRoles>
struct Place {
  [[nodiscard]] FKQ_DEVICE Place moved(const NarrowAxis& axis, int steps) const {
    Place place = *this;
    place.out += std::int64_t{steps} * axis.out_stride;
    FKQ_UNROLL
    for (int role = 0; role < kRoles; ++role) place.inputs[role] += std::int64_t{steps} * axis.strides[role];
    place.inside = inside && steps >= axis.first && steps < axis.end;
    return place;
  }

  [[nodiscard]] FKQ_DEVICE Place moved_outer(const MapParameters& p, int number) const {
    Place place = *this;
#pragma unroll 1
    for (int axis = 0; axis < p.outer_rank; ++axis)
      place = place.moved(p.outer[axis], p.outer_sizes[axis].take(number));
    return place;
  }

  /// The source's chunk that starts `start` along `axis` from here.
  [[nodiscard]] FKQ_DEVICE Span source(const NarrowAxis& axis, int start) const {
    return {inputs[kA] + std::int64_t{start} * axis.strides[kA], axis.strides[kA], axis.first - start,
            (inside ? axis.end : 0) - start};
  }

  std::int64_t out = 0;
  std::int64_t inputs[kRoles] = {};
  bool inside = true;
};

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
    auto values = unpack<float>(chunk);
    const auto add = [&](Role role, float weight) {
      const auto other = unpack<float>(load_chunk<T>(p.inputs[role], span_of_input(role)));
      FKQ_UNROLL
      for (int i = 0; i < kChunk; ++i) values[i] += weight * other[i];
    };
    const bool has_bias = p.inputs[kBias] != nullptr;
    const bool has_one_bias = has_bias && p.inner.strides[kBias] == 0;
    const float bias =
        has_one_bias ? cast<float>(static_cast<const T*>(p.inputs[kBias])[span_of_input(kBias).offset]) : 0;
    FKQ_UNROLL
    for (int i = 0; i < kChunk; ++i) values[i] = p.epilogue.alpha * values[i] + bias;
    if (has_bias && !has_one_bias) add(kBias, 1);
    if (p.inputs[kAddend] != nullptr) add(kAddend, p.epilogue.beta);
    p.epilogue.activate(values);
    store_chunk(p.out, out, pack<T>(values));
  }
};

/// A gate and nothing else, with every operand of type `T`.
template <class T>
struct Gating : Copying<T> {
  static constexpr int kRoles = kB + 1;

  template <class SpanOf>
  static FKQ_DEVICE void finish(const MapParameters& p, const Chunk<T>& chunk, const Span& out, SpanOf span_of_input) {
    const auto gated = unpack<float>(load_chunk<T>(p.inputs[kB], span_of_input(kB)));
    auto values = unpack<float>(chunk);
    p.epilogue.activate(values);
    FKQ_UNROLL
    for (int i = 0; i < kChunk; ++i) values[i] *= gated[i];
    store_chunk(p.out, out, pack<T>(values));
  }
};

/// Any types and any epilogue, computed in `Real`.
template <class Real>
struct Converting {
  using Held = Real;
  static constexpr int kRoles = kValueRoleCount;

  static __device__ __noinline__ Vector<Real, kChunk> load_role(const MapParameters& p, int role, Span span) {
    return load_any_chunk<Real>(p.dtypes[role], p.inputs[role], span);
  }

  static __device__ __noinline__ void store(const MapParameters& p, Span span, Vector<Real, kChunk> values) {
    store_any_chunk(p.out_dtype, p.out, span, values);
  }

  static FKQ_DEVICE Chunk<Real> load(const MapParameters& p, const Span& span) {
    return pack<Real>(load_role(p, kA, span));
  }

  template <class SpanOf>
  static FKQ_DEVICE void finish(const MapParameters& p, const Chunk<Real>& chunk, const Span& out,
                                SpanOf span_of_input) {
    auto values = unpack<Real>(chunk);
    FKQ_UNROLL
    for (int i = 0; i < kChunk; ++i) values[i] *= static_cast<Real>(p.scalars.alpha);
    FKQ_UNROLL
    for (int role = kScaleB; role >= kAddend; --role) {
      if (p.inputs[role] == nullptr) continue;
      const auto other = load_role(p, role, span_of_input(role));
      const auto weight = static_cast<Real>(role == kAddend ? p.scalars.beta : 1);
      FKQ_UNROLL
      for (int i = 0; i < kChunk; ++i)
        values[i] = role >= kScaleA ? values[i] * other[i] : values[i] + weight * other[i];
    }
    if (p.epilogue.activation != Activation::identity) {
      FKQ_UNROLL
      for (int i = 0; i < kChunk; ++i)
        values[i] = activate_exactly(p.epilogue.activation, values[i], static_cast<Real>(p.scalars.clip));
    }
    if (p.inputs[kB] != nullptr) {
      const auto gated = load_role(p, kB, span_of_input(kB));
      FKQ_UNROLL
      for (int i = 0; i < kChunk; ++i) values[i] *= gated[i];
    }
    store(p, out, values);
  }
};

/// Finishes the chunk that starts `start` along the row at `row`, and takes steps of 2^`shift`.
template <class Policy>
FKQ_DEVICE void finish_chunk(const MapParameters& p, const Chunk<typename Policy::Held>& chunk,
                             const Place<Policy::kRoles>& row, int start, int shift = 0) {
  const int end = (p.inner.size - start + (1 << shift) - 1) >> shift;
  if (end <= 0) return;
  const auto place = row.moved(p.inner, start);
  Policy::finish(p, chunk, {place.out, p.inner.out_stride << shift, -start, end},
                 [&](int role) { return Span{place.inputs[role], p.inner.strides[role] << shift, -start, end}; });
}

/// For a source that runs the same way as the output, or nowhere. Chunks are shifted so that stores are aligned;
/// loads that are not go value by value, which L1 absorbs. A small map takes fewer chunks to a thread.
template <class Policy, int kChunks>
__global__ void __launch_bounds__(kMapThreads) map_rows(const __grid_constant__ MapParameters p) {
  p.prefetch.start();
  Place<Policy::kRoles> rows[kChunks];
  int starts[kChunks];
  FKQ_UNROLL
  for (int turn = 0; turn < kChunks; ++turn) {
    int number = (static_cast<int>(blockIdx.x) * kChunks + turn) * kMapThreads + thread_number();
    const bool exists = number < p.chunks;
    starts[turn] = p.inner_pieces.take(number) * kChunk;
    const int cross = p.cross_pieces.take(number);
    rows[turn] = rows[turn].moved(p.cross, cross).moved_outer(p, number);
    if (p.is_ragged) starts[turn] -= static_cast<int>(rows[turn].out & (kChunk - 1));
    if (!exists) starts[turn] = p.inner.size;
  }
  await_inputs();
  admit_next_kernel();
  Chunk<typename Policy::Held> chunks[kChunks];
  FKQ_UNROLL
  for (int turn = 0; turn < kChunks; ++turn) chunks[turn] = Policy::load(p, rows[turn].source(p.inner, starts[turn]));
  FKQ_UNROLL
  for (int turn = 0; turn < kChunks; ++turn) finish_chunk<Policy>(p, chunks[turn], rows[turn], starts[turn]);
}

/// For an output whose fastest axis has two values, as the phases of a stride make. A thread reads a chunk of each of
/// the two, and writes them in turn.
template <class Policy>
__global__ void __launch_bounds__(kMapThreads) map_pairs(const __grid_constant__ MapParameters p) {
  using Values = Vector<Word<sizeof(typename Policy::Held)>, kChunk>;
  p.prefetch.start();
  int number = static_cast<int>(blockIdx.x) * kMapThreads + thread_number();
  const bool exists = number < p.chunks;
  const int start = p.inner_pieces.take(number) * kChunk;
  const auto row = Place<Policy::kRoles>().moved_outer(p, number);
  await_inputs();
  admit_next_kernel();
  if (!exists) return;
  const auto load = [&](int member) {
    return from_bits<Values>(Policy::load(p, row.moved(p.pair, member).source(p.cross, start)));
  };
  const Values members[] = {load(0), load(1)};
  FKQ_UNROLL
  for (int half = 0; half < 2; ++half) {
    Values mixed;
    FKQ_UNROLL
    for (int i = 0; i < kChunk; ++i) mixed[i] = members[i % 2][(half * kChunk + i) / 2];
    finish_chunk<Policy>(p, from_bits<Chunk<typename Policy::Held>>(mixed), row, 2 * start + half * kChunk);
  }
}

/// For a source that runs across the output: a block reads a tile one way and writes it the other. Each thread reads
/// the same chunk of four neighbouring rows, so that it can put four values of a column into shared memory at once.
template <class Policy>
__global__ void __launch_bounds__(kMapThreads) map_tiles(const __grid_constant__ MapParameters p) {
  using Held = typename Policy::Held;
  constexpr int kTileShift = std::countr_zero<unsigned>(kTileValues / kChunk / kChunk);
  p.prefetch.start();
  const int cross_shift = kTileShift - p.inner_shift;
  int number = static_cast<int>(blockIdx.x);
  const int inner_start = p.inner_pieces.take(number) * kChunk << p.inner_shift;
  const int cross_start = p.cross_pieces.take(number) * kChunk << cross_shift;
  const auto corner = Place<Policy::kRoles>().moved_outer(p, number);
  // Chunks of the output's rows, permuted so that threads writing down a column hit different banks.
  const auto cell = [&](unsigned cross, unsigned inner) {
    const unsigned chunk = ((cross << p.inner_shift) + inner / kChunk) ^ (cross / kChunk % 8);
    return reinterpret_cast<Held*>(shared_memory()) + (chunk * kChunk + inner % kChunk);
  };
  const int first_row = (thread_number() >> cross_shift) * kChunksPerThread;
  const int first_column = (thread_number() & ((1 << cross_shift) - 1)) * kChunk;
  await_inputs();
  admit_next_kernel();

  Chunk<Held> chunks[kChunksPerThread];
  FKQ_UNROLL
  for (int turn = 0; turn < kChunksPerThread; ++turn) {
    Span span = corner.moved(p.inner, inner_start + first_row + turn).source(p.cross, cross_start + first_column);
    span.stride = 1;
    chunks[turn] = Policy::load(p, span);
  }
  FKQ_UNROLL
  for (int i = 0; i < kChunk; ++i) {
    Vector<Word<sizeof(Held)>, kChunksPerThread> column;
    FKQ_UNROLL
    for (int turn = 0; turn < kChunksPerThread; ++turn)
      column[turn] = from_bits<Vector<Word<sizeof(Held)>, kChunk>>(chunks[turn])[i];
    store_packed(cell(first_column + i, first_row), from_bits<Packed<Held, kChunksPerThread>>(column));
  }
  __syncthreads();

  const int piece = thread_number() & ((1 << p.inner_shift) - 1);
  const int rows = std::min(kChunk << cross_shift, p.cross.size - cross_start);
#pragma unroll 2
  for (int cross = thread_number() >> p.inner_shift; cross < rows; cross += kMapThreads >> p.inner_shift) {
    const auto row = corner.moved(p.cross, cross_start + cross);
    if (!p.is_ragged) {
      finish_chunk<Policy>(p, load_packed<kChunk>(cell(cross, piece * kChunk)), row, inner_start + piece * kChunk);
      continue;
    }
    // Where whole chunks cannot be stored, neighbouring threads take neighbouring values instead.
    Vector<Held, kChunk> values;
    FKQ_UNROLL
    for (int i = 0; i < kChunk; ++i) values[i] = *cell(cross, piece + (i << p.inner_shift));
    finish_chunk<Policy>(p, pack<Held>(values), row, inner_start + piece, p.inner_shift);
  }
}

/// `map_columns` gives two neighbouring threads a line of the cache in one of the output's rows.
inline constexpr int kColumnThreads = 2;
inline constexpr int kColumnBytes = 128;

/// Copies a source that runs across the output, where its rows are misaligned or have gaps. Neighbouring threads read
/// neighbouring values one by one, and all of a thread's loads are under way together. `outer` has every axis but
/// `inner`, the fastest in the source first.
template <class T>
__global__ void __launch_bounds__(kMapThreads) map_columns(const __grid_constant__ MapParameters p) {
  constexpr int kValues = kFullAlignment / sizeof(T);
  constexpr int kStep = kColumnThreads * kValues;
  constexpr int kTurns = kColumnBytes / sizeof(T) / kStep;
  p.prefetch.start();
  const int thread = static_cast<int>(blockIdx.x) * kMapThreads + thread_number();
  int number = thread / kColumnThreads;
  const bool exists = number < p.chunks;
  int start = thread % kColumnThreads * kValues;
  Place<1> row;
#pragma unroll 1
  for (int axis = 0; axis < p.outer_rank; ++axis) {
    const int steps = p.outer_sizes[axis].take(number);
    row = row.moved(p.outer[axis], steps);
    if (axis == p.line_axis) start += steps * kTurns * kStep;
  }
  const int stride = p.inner.strides[kA];
  const T* const from = static_cast<const T*>(p.inputs[kA]) + row.inputs[kA] + std::int64_t{start} * stride;
  T* const to = static_cast<T*>(p.out) + row.out + start;
  const int readable = exists && row.inside ? p.inner.end - start : 0;
  await_inputs();
  admit_next_kernel();

  unsigned values[kTurns][kValues];
  FKQ_UNROLL
  for (int i = 0; i < kTurns * kValues; ++i) {
    const int place = i / kValues * kStep + i % kValues;
    values[i / kValues][i % kValues] = load_unless<sizeof(T)>(advanced(from, place * stride), place < readable ? 0 : 1);
  }
  FKQ_UNROLL
  for (int turn = 0; turn < kTurns; ++turn) {
    Vector<T, kValues> run;
    FKQ_UNROLL
    for (int i = 0; i < kValues; ++i) run[i] = static_cast<T>(values[turn][i]);
    store_if(exists && start + turn * kStep < p.inner.size, to + turn * kStep, from_bits<uint4>(run));
  }
}

}  // namespace fkq::cuda
