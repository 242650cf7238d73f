// The banded kernel runs a depthwise convolution of stride 1 on the matrix units. Each row of a filter is a band
// matrix, by which the rows of the input are multiplied.
//
// It works on words of two values. With channels first those are neighbouring pixels, and a plane is one channel. With
// channels last they are one pixel's neighbouring channels, and a plane is that pair. Four words are a chunk. The
// images of a batch are stacked, with the rows of their padding between them. A block takes a tile of that stack in
// several planes, and each warp one plane.
#pragma once

#include "kernels/cuda/common/finishing.cuh"
#include "kernels/cuda/common/mma_sync.cuh"

namespace fkq::cuda::banded {

inline constexpr int kPlanes = 8;
inline constexpr int kThreads = kPlanes * kWarpLanes;
inline constexpr int kWordBytes = 4;
inline constexpr int kChunkWords = kChunkBytes / kWordBytes;
inline constexpr int kChunkValues = 2 * kChunkWords;
/// One product takes two rows of the filter.
inline constexpr int kStepTapRows = 2;

/// Of one kernel.
struct Shape {
  /// Of outputs, across a tile.
  int chunks;
  /// The chunks of input that one of output depends on.
  int reach;
  bool has_channels_last;

  [[nodiscard]] constexpr int input_chunks() const { return chunks + reach - 1; }
  /// An odd number of chunks spreads a plane's rows over the banks.
  [[nodiscard]] constexpr int row_words() const { return (input_chunks() | 1) * kChunkWords; }
  /// So many have the registers to share a multiprocessor.
  [[nodiscard]] constexpr int resident_blocks() const { return chunks > kChunkValues ? 2 : 4; }
  /// See `Band`.
  [[nodiscard]] constexpr int band_words() const { return (reach + 1) * kChunkValues; }
};

inline constexpr std::array<Shape, 9> kShapes = {{{2, 2, false},
                                                  {4, 2, false},
                                                  {7, 2, false},
                                                  {4, 3, false},
                                                  {4, 5, false},
                                                  {12, 5, false},
                                                  {2, 3, true},
                                                  {4, 3, true},
                                                  {7, 3, true}}};

/// The input or the output. Strides count words.
struct Words {
  int height;
  int width;
  int image_stride;
  int plane_stride;
  int y_stride;
  int x_stride;
  /// Where the tensor's first row lies in an image's part of the stack, and its first word in the first tile.
  int top;
  int left;
};

struct Parameters {
  Prefetch prefetch;
  Destination destination;
  const unsigned* x;
  const void* w;
  Words input;
  Words output;
  int images;
  int planes;
  Divisor stacked_rows;
  int filter_height;
  int filter_width;
  /// The pixels of a tile's first word that lie before its first window.
  int skipped_pixels;
  /// Each takes `kStepTapRows`.
  int steps;
  /// Blocks are numbered by planes, then across, then down.
  Divisor plane_blocks;
  Divisor tiles_across;
  int tile_rows;
  /// In shared memory. A plane's rows are followed by its band.
  int band_at;
  int plane_words;
};

struct Tile {
  FKQ_DEVICE Tile(const Parameters& p, int words) {
    int number = static_cast<int>(blockIdx.x);
    plane = p.plane_blocks.take(number) * kPlanes;
    word = p.tiles_across.take(number) * words;
    row = number * p.tile_rows;
  }

  int plane;
  int word;
  int row;
};

FKQ_DEVICE unsigned* plane_memory(const Parameters& p, int plane) {
  return reinterpret_cast<unsigned*>(shared_memory()) + plane * p.plane_words;
}

/// Calls `visit` for each word of a tile that is `kChunks` wide, with its place in shared memory and its spot in the
/// tensor. A warp takes one row of all planes at a time, with neighbouring lanes on neighbouring words of the tensor.
template <int kChunks, Shape kShape, class Visit>
FKQ_DEVICE void for_each_word(const Parameters& p, const Words& tensor, const Tile& tile, int rows, Visit visit) {
  constexpr int kWords = kChunks * kChunkWords;
  unsigned* cells[kChunks];
  Spot spots[kChunks];
  FKQ_UNROLL
  for (int turn = 0; turn < kChunks; ++turn) {
    const unsigned lane = lane_number();
    const unsigned number = turn * kWarpLanes + lane;
    const auto plane = static_cast<int>(kShape.has_channels_last ? lane % kPlanes : number / kWords);
    const auto word =
        static_cast<int>(kShape.has_channels_last ? turn * kChunkWords + lane / kPlanes : number % kWords);
    const int x = tile.word + word - tensor.left;
    cells[turn] = plane_memory(p, plane) + word;
    spots[turn] = {(tile.plane + plane) * tensor.plane_stride + x * tensor.x_stride,
                   tile.plane + plane < p.planes && x >= 0 && x < tensor.width};
  }
#pragma unroll 1
  for (int row = thread_number() / kWarpLanes; row < rows; row += kPlanes) {
    int image = tile.row + row;
    const int y = p.stacked_rows.take(image) - tensor.top;
    const bool has_row = image < p.images && y >= 0 && y < tensor.height;
    const int start = has_row ? image * tensor.image_stride + y * tensor.y_stride : 0;
    visit([&](int turn) { return cells[turn] + row * kShape.row_words(); },
          [&](int turn) { return Spot{start + spots[turn].offset, has_row && spots[turn].exists}; });
  }
}

/// The words of a plane's band matrices. All of a diagonal are alike, so each row of the filter needs only a list.
template <class T, Shape kShape>
class Band {
 public:
  FKQ_DEVICE Band(const Parameters& p, int plane, unsigned* memory) : p_(p), plane_(plane), memory_(memory) {}

  /// The whole warp calls it.
  FKQ_DEVICE void fill() const {
    constexpr int kTogether = 8;
    // A lane keeps to one place of the rows, so all but the row is worked out once.
#pragma unroll 1
    for (int place = lane_number(); place < kShape.band_words(); place += kWarpLanes) {
      const Tap low = tap_in(place, 0);
      const Tap high = tap_in(place, 1);
#pragma unroll 1
      for (int first = 0; first < p_.steps * kStepTapRows; first += kTogether) {
        uint2 halves[kTogether];
        FKQ_UNROLL
        for (int i = 0; i < kTogether; ++i) halves[i] = {load(low, first + i), load(high, first + i)};
        FKQ_UNROLL
        for (int i = 0; i < kTogether; ++i) {
          if (first + i < p_.steps * kStepTapRows)
            memory_[(first + i) * kShape.band_words() + place] = halves[i].x | halves[i].y << 16;
        }
      }
    }
  }

  /// What `add_product` takes as b, for the chunk of input that lies `chunk` after the output's.
  [[nodiscard]] FKQ_DEVICE uint2 factor(int step, int chunk) const {
    const int column = lane_number() / 4;
    const int before_last = kShape.has_channels_last ? (kChunkValues - 1 - column) ^ 1 : kChunkValues - 1 - column;
    const unsigned* const first = memory_ + step * kStepTapRows * kShape.band_words() + chunk * kChunkValues +
                                  lane_number() % 4 * 2 + before_last;
    return {first[0], first[kShape.band_words()]};
  }

 private:
  /// A column of the filter.
  struct Tap {
    const T* first;
    /// 0 if it lies outside.
    int rows;
  };

  /// For one half of a row's word. With channels last, the words are for the first channel and the second in turn.
  [[nodiscard]] FKQ_DEVICE Tap tap_in(int place, int half) const {
    constexpr bool kIsLast = kShape.has_channels_last;
    const int column = kIsLast ? place / 2 - (kChunkWords - 1) : place + half - (kChunkValues - 1) - p_.skipped_pixels;
    const int channel = kIsLast ? 2 * plane_ + half : plane_;
    const bool is_own = !kIsLast || place % 2 == half;
    const bool exists = is_own && plane_ < p_.planes && column >= 0 && column < p_.filter_width;
    return {advanced(static_cast<const T*>(p_.w), channel * p_.filter_height * p_.filter_width + column),
            exists ? p_.filter_height : 0};
  }

  [[nodiscard]] FKQ_DEVICE unsigned load(const Tap& tap, int row) const {
    return load_unless<sizeof(T)>(advanced(tap.first, row * p_.filter_width), row < tap.rows ? 0 : 1);
  }

  const Parameters& p_;
  int plane_;
  unsigned* memory_;
};

/// One output from its own terms alone. `corner` is the first word of its row and of its own word.
template <class T, Shape kShape>
__device__ __noinline__ float sum_directly(const Parameters& p, const unsigned* corner, int plane, int half) {
  const T* const values = reinterpret_cast<const T*>(corner) + half + p.skipped_pixels;
  const int channel = kShape.has_channels_last ? 2 * plane + half : plane;
  const int pixel_values = kShape.has_channels_last ? 2 : 1;
  const T* weight = static_cast<const T*>(p.w) + channel * p.filter_height * p.filter_width;
  float sum = 0;
#pragma unroll 1
  for (int row = 0; row < p.filter_height; ++row) {
#pragma unroll 1
    for (int column = 0; column < p.filter_width; ++column, ++weight)
      sum += cast<float>(values[2 * row * kShape.row_words() + column * pixel_values]) * cast<float>(*weight);
  }
  return sum;
}

/// Replaces the start of `kWarpRows` rows of a plane, which no later outputs need, by their outputs.
template <class T, Shape kShape>
FKQ_DEVICE void convolve_rows(const Parameters& p, const Band<T, kShape>& band, int plane, unsigned* rows,
                              const float2 (&affines)[2]) {
  constexpr int kSums = kShape.chunks * kFragmentSums;
  Vector<float, kSums> sums{};
  const int own_row = lane_number() % kWarpRows + lane_number() / kWarpRows;
  unsigned inputs = shared_address(rows + own_row * kShape.row_words());
#pragma unroll 1
  for (int step = 0; step < p.steps; ++step, inputs += kStepTapRows * kShape.row_words() * kWordBytes) {
    uint2 factors[kShape.reach];
    FKQ_UNROLL
    for (int ahead = 0; ahead < kShape.reach; ++ahead) factors[ahead] = band.factor(step, ahead);
    FKQ_UNROLL
    for (int chunk = 0; chunk < kShape.input_chunks(); ++chunk) {
      const uint4 values = load_matrices(inputs + chunk * kChunkBytes);
      FKQ_UNROLL
      for (int ahead = 0; ahead < kShape.reach; ++ahead) {
        if (chunk >= ahead && chunk - ahead < kShape.chunks)
          add_product<T>(&sums[(chunk - ahead) * kFragmentSums], values, factors[ahead]);
      }
    }
  }

  const auto cell_of = [&](int i) {
    const int row = lane_number() / 4 + i % kFragmentSums / 2 * kFragmentRows;
    return rows + row * kShape.row_words() + i / kFragmentSums * kChunkWords + lane_number() % 4;
  };
  // The band's zeros would pass a NaN or an infinity on to outputs whose terms do not hold it.
  float zero_if_finite = 0;
  FKQ_UNROLL
  for (int i = 0; i < kSums; ++i) zero_if_finite += sums[i] * 0;
  if (zero_if_finite != 0) {
    FKQ_UNROLL
    for (int i = 0; i < kSums; ++i) sums[i] = sum_directly<T, kShape>(p, cell_of(i), plane, i % 2);
  }
  FKQ_UNROLL
  for (int i = 0; i < kSums; ++i) sums[i] = sums[i] * affines[i % 2].x + affines[i % 2].y;
  const auto words = from_bits<Vector<unsigned, kSums / 2>>(p.destination.epilogue.activate_and_pack<T>(sums));
  __syncwarp();
  FKQ_UNROLL
  for (int i = 0; i < kSums; i += 2) *cell_of(i) = words[i / 2];
}

template <class T, std::size_t kShapeNumber>
__global__ void __launch_bounds__(kThreads, kShapes[kShapeNumber].resident_blocks())
    convolve_bands(const __grid_constant__ Parameters p) {
  constexpr Shape kShape = kShapes[kShapeNumber];
  p.prefetch.start();
  const Tile tile(p, kShape.chunks * kChunkWords);
  const int plane = tile.plane + thread_number() / kWarpLanes;
  unsigned* const memory = plane_memory(p, thread_number() / kWarpLanes);
  await_inputs();
  admit_next_kernel();

  const int input_rows = p.tile_rows + p.steps * kStepTapRows - 1;
  for_each_word<kShape.input_chunks(), kShape>(p, p.input, tile, input_rows, [&](auto cell, auto spot) {
    FKQ_UNROLL
    for (int turn = 0; turn < kShape.input_chunks(); ++turn)
      copy_async<kWordBytes>(shared_address(cell(turn)), advanced(p.x, spot(turn).offset), spot(turn).exists ? 0 : 1);
  });
  commit_copies();
  const Band<T, kShape> band(p, plane, memory + p.band_at);
  band.fill();
  const int first = std::min(plane, p.planes - 1) * (kShape.has_channels_last ? 2 : 1);
  const int second = kShape.has_channels_last ? first + 1 : first;
  const float2 affines[] = {p.destination.affine<T>(first, first), p.destination.affine<T>(second, second)};
  await_copies<0>(0);
  __syncthreads();

#pragma unroll 1
  for (int row = 0; row < p.tile_rows && plane < p.planes; row += kWarpRows)
    convolve_rows<T, kShape>(p, band, plane, memory + row * kShape.row_words(), affines);
  __syncthreads();

  for_each_word<kShape.chunks, kShape>(p, p.output, tile, p.tile_rows, [&](auto cell, auto spot) {
    unsigned words[kShape.chunks];
    FKQ_UNROLL
    for (int turn = 0; turn < kShape.chunks; ++turn) words[turn] = *cell(turn);
    FKQ_UNROLL
    for (int turn = 0; turn < kShape.chunks; ++turn)
      store_if(spot(turn).exists, advanced(static_cast<unsigned*>(p.destination.data), spot(turn).offset), words[turn]);
  });
}

}  // namespace fkq::cuda::banded
