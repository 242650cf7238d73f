// The halo kernel convolves on Hopper's matrix units, and loads each input once for all taps of a plane.
//
// The output is cut into sheets: one strip of columns, of one plane, of one image. Each row of a sheet is followed by
// as many unused positions as the filter reaches, and each sheet by as many unused rows. With positions numbered
// through all sheets, a tap is then one fixed distance, wherever it is applied. A tile is a run of positions, and its
// halo is that run's inputs and those within reach after it. A stride deals the inputs out into phases, each with a
// halo of its own.
//
// In shared memory, each 16-byte chunk of channels has a plane that holds that chunk for every cell of the halos. The
// matrix units read a tap from there by starting that many cells later. Copies in the background would reach such
// planes one chunk a cycle, so they fill a single plane in which each cell is a swizzled row of chunks.
#pragma once

#include "kernels/cuda/common/finishing.cuh"
#include "kernels/cuda/common/pipeline.cuh"

namespace fkq::cuda::halo {

inline constexpr int kStepChunks = kStepBytes / kChunkBytes;
inline constexpr int kMostSteps = 128;
inline constexpr int kMostPhases = 16;
/// Terms are a stage's channels. With few channels they are each channel at each column of the filter.
inline constexpr int kMostTerms = 64;
/// A warp turns this many outputs round at a time, in rows that are padded to spread them over the banks.
inline constexpr int kPatchValues = 16 * kWarpLanes;
inline constexpr int kPatchPadding = 4;

/// The numbers of meetings. Each consumer has its own.
enum Meeting : std::uint8_t { kProducerMeeting = 1, kLeadMeeting, kConsumerMeeting };

/// Why a cell or a term is zero. The low bits stand for the filter's columns.
inline constexpr int kMostFoldedColumns = 22;
inline constexpr int kMostDepthTaps = 8;
inline constexpr unsigned kColumnBits = (1U << kMostFoldedColumns) - 1;
inline constexpr unsigned kFirstDepthBit = 1U << kMostFoldedColumns;
inline constexpr unsigned kPastLastChannel = 1U << 31;

/// A term of a cell lies at the sum of their offsets, which may wrap round, unless their masks share a bit.
struct alignas(8) Place {
  unsigned offset;
  unsigned mask;
};

struct TileShape {
  /// Each consumer multiplies this many blocks of `kStepRows` positions.
  int blocks;
  int filters;

  [[nodiscard]] constexpr int positions() const { return kConsumers * blocks * kStepRows; }
  [[nodiscard]] constexpr int warp_positions() const { return positions() / kConsumerWarps; }
  [[nodiscard]] constexpr int sums() const { return blocks * filters / 2; }
  /// One producing warpgroup hardly keeps up with gathering, but the widest tile leaves no registers for a second.
  [[nodiscard]] constexpr int producer_warps() const { return (sums() > 128 ? 1 : 2) * kWarpgroupWarps; }
  [[nodiscard]] constexpr int threads() const { return (producer_warps() + kConsumerWarps) * kWarpLanes; }
  [[nodiscard]] constexpr int patch_filters() const { return kPatchValues / warp_positions(); }
  [[nodiscard]] constexpr int patch_pitch() const { return warp_positions() + kPatchPadding; }
  /// With channels last, a thread holds runs of this many neighbouring filters.
  [[nodiscard]] constexpr int run(int value_bytes) const { return std::min(kChunkBytes / value_bytes, filters / 4); }
};

inline constexpr std::array<TileShape, 11> kTileShapes = {
    {{4, 8}, {4, 16}, {4, 32}, {2, 16}, {2, 32}, {4, 64}, {2, 64}, {1, 64}, {2, 128}, {1, 128}, {2, 160}}};

/// Along one axis, for an input.
struct Axis {
  int size;
  int stride;
  int step;
  int dilation;
  int padding;
};

struct Pixel {
  int image;
  int z;
  int y;
  int x;
  /// Within the strip.
  int column;
};

struct Sheets {
  [[nodiscard]] FKQ_DEVICE Pixel pixel_at(int position) const {
    const int column = pitch.take(position);
    const int y = rows.take(position);
    const int x = strips.take(position) * strip_width + column;
    const int z = planes.take(position);
    return {position, z, y, x, column};
  }

  Divisor pitch;
  Divisor rows;
  Divisor strips;
  Divisor planes;
  int strip_width;
  int images;
};

/// How the producer brings inputs into the planes.
enum class Load : std::uint8_t {
  /// Each chunk is contiguous and aligned, and is copied in the background.
  copies,
  /// Likewise, but its fp32 values are rounded on their way.
  chunks,
  /// Two neighbouring pixels of each of a chunk's channels at a time, which are then dealt out to two cells.
  pairs,
  /// Likewise, one at a time.
  singles,
  /// Term by term, since a chunk may lack some.
  terms,
};

struct Input {
  const void* data;
  int image_stride;
  int group_stride;
  /// From one stage's channels to the next's.
  int block_stride;
  Axis z;
  Axis y;
  Axis x;
  int depth_taps;
  /// 1, or all of the filter's.
  int folded_columns;
  int channel_stride;
  /// Those that exist in the last block of channels.
  int last_chunks;
  Load load;
  /// Of one phase.
  Divisor halo_cells;
  int phases;
  std::array<uchar2, kMostPhases> phase_starts;
  /// A table has the place of each cell of all phases, or of each pair's first. This counts those in whole warps.
  int place_groups;
  /// From the cell of one place to that of the next, and from a pair's first cell to its second.
  int place_cells;
  int pair_cells;
  std::array<Place, kMostTerms> terms;
};

/// How a warp's sums reach memory.
enum class Store : std::uint8_t {
  /// Straight from registers, as runs of filters.
  runs,
  /// Through a patch in shared memory, two neighbouring pixels at a time.
  pairs,
  /// Likewise, one at a time.
  singles,
};

struct Output {
  Store store;
  int height;
  int width;
  /// Of one group.
  int filters;
  int image_stride;
  int filter_stride;
  int z_stride;
  int y_stride;
  int x_stride;
};

struct Parameters {
  Prefetch prefetch;
  Sheets sheets;
  Input input;
  Output output;
  Destination destination;
  /// As `pack_weights` leaves them.
  const std::byte* weights;

  /// Tiles are numbered by filters, then group, then positions.
  int tiles;
  Divisor filter_tiles;
  Divisor groups;
  /// A tile takes one stage for each depth tap and block of channels.
  int channel_blocks;
  int k_tiles;
  int chunks;
  /// Its logarithm, where it is a power of two.
  int chunk_bits;
  /// The steps of one tap.
  Divisor tap_steps;
  int stages;
  /// Each stage always gets the same weights, so they are loaded once.
  bool weights_stay;
  /// The first consumer starts this many stages ahead, so that each multiplies while the other stores.
  int lead;
  int steps;
  /// Where each step starts in a stage's planes, in chunks.
  std::array<int, kMostSteps> step_starts;

  /// Shared memory. A stage holds its weights, and then its planes.
  int plane_chunks;
  /// If a cell has several chunks, there is a single plane of swizzled rows, and `plane_chunks` counts its cells.
  int cell_chunks;
  int weight_bytes;
  int stage_bytes;
  int affine_at;
  int patches_at;
  int places_at;
  int stages_at;
};

struct Tile {
  FKQ_DEVICE Tile(const Parameters& p, int number, int positions) {
    filter_tile = p.filter_tiles.take(number);
    group = p.groups.take(number);
    first_position = number * positions;
  }

  int filter_tile;
  int group;
  int first_position;
};

FKQ_DEVICE unsigned stage_address(const Parameters& p, int stage) {
  return shared_address(shared_memory()) + p.stages_at + stage * p.stage_bytes;
}

/// The bits that the matrix units are to see. They would cut an fp32 value short, which shrinks every product.
template <class T>
FKQ_DEVICE unsigned as_factor(unsigned bits) {
  if constexpr (std::is_same_v<T, float>)
    FKQ_HOPPER("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
  return bits;
}

template <class T>
inline constexpr int kChunkValues = kChunkBytes / sizeof(T);

/// Each word may hold a value of two pixels.
template <class T, class Word>
FKQ_DEVICE uint4 as_chunk(const Word (&words)[kChunkValues<T>], int pixel = 0) {
  if constexpr (sizeof(T) == 2) {
    constexpr unsigned kLowHalves = 0x5410;
    constexpr unsigned kHighHalves = 0x7632;
    const auto pair = [&](int i) { return __byte_perm(words[i], words[i + 1], pixel == 0 ? kLowHalves : kHighHalves); };
    return {pair(0), pair(2), pair(4), pair(6)};
  } else {
    const auto value = [&](int i) { return as_factor<T>(std::uint64_t{words[i]} >> (pixel == 0 ? 0 : 32)); };
    return {value(0), value(1), value(2), value(3)};
  }
}

}  // namespace fkq::cuda::halo
