// The shallow kernel convolves where a block can keep all terms of its filters in shared memory.
//
// A block copies the lines of the input under a tile of pixels as they lie, whatever their alignment. Each lane then
// gathers its values of the windows from there, straight into the registers of `mma.sync`. With channels last a line
// holds all channels. With channels first each has lines of its own, and a stage may hold only a block of them.
#pragma once

#include "kernels/cuda/common/patches.cuh"

namespace fkq::cuda::shallow {

inline constexpr int kWarpPixels = 64;
inline constexpr int kMostWarps = 8;
/// One is loaded while the other is multiplied.
inline constexpr int kStages = 2;

/// Of one kernel.
struct Shape {
  int filters;
  /// The sums' rows are pixels and their columns filters, as in an output with its channels last.
  bool has_pixel_rows;

  [[nodiscard]] constexpr int rows() const { return has_pixel_rows ? kWarpPixels : filters; }
  [[nodiscard]] constexpr int columns() const { return has_pixel_rows ? filters : kWarpPixels; }
  [[nodiscard]] constexpr int sums() const { return kWarpPixels * filters / kWarpLanes; }
  /// That many blocks of `kMostWarps` have the registers to share a multiprocessor.
  [[nodiscard]] constexpr int resident_blocks() const { return filters > kNarrowBatchColumns ? 1 : 2; }
};

inline constexpr std::array<Shape, 5> kShapes = {{{16, false}, {32, false}, {64, false}, {32, true}, {64, true}}};

/// Along one axis of the input. Along x these count values, not pixels.
struct InputAxis {
  int size;
  int step;
  int padding;
};

/// Along one of the axes that number a stage's lines.
struct LineAxis {
  Divisor count;
  int stride;
  /// In shared memory. It differs from the stride by whole chunks, so that a chunk is aligned in both places.
  int pitch;
};

struct Input {
  const void* data;
  int image_stride;
  int group_stride;
  /// Between two planes of the input, where `planes.stride` is between two of the filter's.
  int z_stride;
  int z_dilation;
  InputAxis z;
  InputAxis y;
  InputAxis x;
  /// Those of a group that have lines of their own.
  int all_channels;
  LineAxis rows;
  LineAxis planes;
  LineAxis channels;
  int lines;
  int line_values;
  Divisor line_chunks;
  /// The block's threads share out the chunks of this many channels.
  int channels_at_once;
  /// One for each of those chunks. If the block has fewer, each takes several turns.
  int copying_threads;
  /// Some lines do not start with a chunk.
  bool is_ragged;
};

struct Weights {
  const void* data;
  /// Of one group.
  int filters;
  int terms;
  /// With zeros up to the end of the last step.
  Divisor padded_chunks;
  bool has_whole_chunks;
  /// Bytes from one filter to the next in shared memory.
  int pitch;
};

struct Output {
  int height;
  int width;
  int image_stride;
  int filter_stride;
  int z_stride;
  int y_stride;
  int x_stride;
  /// See `longest_run_bytes`.
  int run_bytes;
};

struct Parameters {
  Prefetch prefetch;
  Destination destination;
  Input input;
  Weights weights;
  Output output;

  /// The grid's y counts tiles of filters, and then groups. Its x shares out the tiles of pixels.
  Divisor filter_tiles;
  int tiles;
  Divisor tiles_across;
  Divisor tiles_down;
  Divisor planes;
  Divisor tile_width;
  int tile_height;

  /// A tile takes one stage for each.
  int channel_blocks;
  int stage_terms;
  int stage_steps;
  /// Where each term of a stage lies, in bytes from its window's corner.
  Places term_places;

  /// Shared memory. It starts with the filters' factors and shifts.
  int terms_at;
  int weights_at;
  int patches_at;
  int stages_at;
  int stage_bytes;
};

/// The first output of a tile.
struct Tile {
  FKQ_DEVICE Tile(const Parameters& p, int number) {
    x = p.tiles_across.take(number) * p.tile_width.value;
    y = p.tiles_down.take(number) * p.tile_height;
    z = p.planes.take(number);
    image = number;
  }

  int image;
  int z;
  int y;
  int x;
};

/// A block's filters.
struct FilterTile {
  FKQ_DEVICE FilterTile(const Parameters& p, int tile_filters) : group(static_cast<int>(blockIdx.y)) {
    const int in_group = p.filter_tiles.take(group) * tile_filters;
    first = group * p.weights.filters + in_group;
    count = std::min(tile_filters, p.weights.filters - in_group);
  }

  int group;
  int first;
  int count;
};

template <class T>
inline constexpr int kChunkValues = kChunkBytes / sizeof(T);

}  // namespace fkq::cuda::shallow
