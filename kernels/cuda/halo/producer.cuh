// The warps that fill the halo kernel's stages.
#pragma once

#include "kernels/cuda/halo/parameters.cuh"

namespace fkq::cuda::halo {

FKQ_DEVICE bool is_outside(int place, const Axis& axis) {
  return static_cast<unsigned>(place) >= static_cast<unsigned>(axis.size);
}

FKQ_DEVICE unsigned wrapping_product(int first, int second) {
  return static_cast<unsigned>(first) * static_cast<unsigned>(second);
}

FKQ_DEVICE Place locate_cell(const Parameters& p, const Tile& tile, int cell) {
  const Input& in = p.input;
  int phase = cell;
  const Pixel pixel = p.sheets.pixel_at(tile.first_position + in.halo_cells.take(phase));
  const uchar2 start = in.phase_starts[phase % kMostPhases];
  const int z = pixel.z * in.z.step - in.z.padding;
  const int y = pixel.y * in.y.step - in.y.padding + start.y;
  const int x = pixel.x * in.x.step - in.x.padding + start.x;
  unsigned mask = phase >= in.phases || pixel.image >= p.sheets.images || is_outside(y, in.y) ? kColumnBits : 0;
#pragma unroll 1
  for (int tap = 0; tap < in.folded_columns; ++tap) mask |= is_outside(x + tap * in.x.dilation, in.x) ? 1U << tap : 0;
#pragma unroll 1
  for (int tap = 0; tap < in.depth_taps; ++tap)
    mask |= is_outside(z + tap * in.z.dilation, in.z) ? kFirstDepthBit << tap : 0;
  return {wrapping_product(tile.group, in.group_stride) + wrapping_product(pixel.image, in.image_stride) +
              wrapping_product(z, in.z.stride) + wrapping_product(y, in.y.stride) + wrapping_product(x, in.x.stride),
          mask};
}

/// Loads the planes of one stage. `kRegisters` of each thread hold values that are on their way.
template <class T, int kWarps, int kRegisters>
class PlaneLoader {
 public:
  FKQ_DEVICE PlaneLoader(const Parameters& p, int depth_tap, int channel_block, unsigned planes)
      : p_(p),
        offset_(wrapping_product(depth_tap * p.input.z.dilation, p.input.z.stride) +
                wrapping_product(channel_block, p.input.block_stride)),
        depth_bit_(kFirstDepthBit << depth_tap),
        tail_bit_(channel_block + 1 == p.channel_blocks ? kPastLastChannel : 0),
        planes_(planes) {}

  static FKQ_DEVICE Place* places(const Parameters& p) {
    return reinterpret_cast<Place*>(shared_memory() + p.places_at);
  }
  static FKQ_DEVICE int place_count(const Parameters& p) { return p.input.place_groups * kWarpLanes; }

  FKQ_DEVICE void load(int warp, const Barrier& full) const {
    if (p_.input.load == Load::pairs) {
      gather<Load::pairs>(warp);
    } else if (p_.input.load == Load::singles) {
      gather<Load::singles>(warp);
    } else if (p_.input.load == Load::terms) {
      gather<Load::terms>(warp);
    } else if constexpr (sizeof(T) == 2) {
      start_copies();
      return full.arrive_after_copies();
    } else {
      copy_rounding();
    }
    publish_tiles();
    full.arrive();
  }

 private:
  static constexpr int kValues = kChunkValues<T>;

  /// Neighbouring threads take neighbouring chunks of a cell. A stage then has a power of two of them.
  struct Share {
    FKQ_DEVICE explicit Share(const Parameters& p)
        : chunk(thread_number() & (p.chunks - 1)),
          first_cell(thread_number() >> p.chunk_bits),
          cell_step(kWarps * kWarpLanes >> p.chunk_bits),
          term(p.input.terms[chunk * kValues]) {}

    int chunk;
    int first_cell;
    int cell_step;
    Place term;
  };

  [[nodiscard]] FKQ_DEVICE Place in_stage(const Place& cell) const {
    return {cell.offset + offset_, ((cell.mask & depth_bit_) != 0 ? kColumnBits : cell.mask) | tail_bit_};
  }

  [[nodiscard]] FKQ_DEVICE const T* source(const Place& cell, const Place& term) const {
    return advanced(static_cast<const T*>(p_.input.data), static_cast<int>(cell.offset + term.offset));
  }

  [[nodiscard]] FKQ_DEVICE unsigned destination(int chunk, int cell) const {
    return planes_ + (chunk * p_.plane_chunks + cell) * kChunkBytes;
  }

  [[nodiscard]] FKQ_DEVICE unsigned destination_in_row(int chunk, int cell) const {
    return swizzled_address(planes_ + (cell * p_.cell_chunks + chunk) * kChunkBytes, p_.cell_chunks);
  }

  FKQ_DEVICE void start_copies() const {
    constexpr int kCells = 4;
    const Share share(p_);
    const int count = place_count(p_);
#pragma unroll 1
    for (int first = share.first_cell; first < count; first += kCells * share.cell_step) {
      Place cells[kCells];
      FKQ_UNROLL
      for (int i = 0; i < kCells; ++i)
        cells[i] = in_stage(places(p_)[std::min(first + i * share.cell_step, count - 1)]);
      FKQ_UNROLL
      for (int i = 0; i < kCells; ++i) {
        const int cell = first + i * share.cell_step;
        if (cell < count)
          copy_async<kChunkBytes>(destination_in_row(share.chunk, cell), source(cells[i], share.term),
                                  cells[i].mask & share.term.mask);
      }
    }
  }

  FKQ_DEVICE void copy_rounding() const {
    constexpr int kCells = kRegisters / kValues;
    const Share share(p_);
    const int count = place_count(p_);
#pragma unroll 1
    for (int first = share.first_cell; first < count; first += kCells * share.cell_step) {
      unsigned values[kCells][kValues];
      FKQ_UNROLL
      for (int i = 0; i < kCells; ++i) {
        const int cell = first + i * share.cell_step;
        const Place place = in_stage(places(p_)[std::min(cell, count - 1)]);
        load_words_unless(values[i], source(place, share.term), cell < count ? place.mask & share.term.mask : 1);
      }
      FKQ_UNROLL
      for (int i = 0; i < kCells; ++i) {
        const int cell = first + i * share.cell_step;
        if (cell < count) store_shared(destination(share.chunk, cell), as_chunk<T>(values[i]));
      }
    }
  }

  template <Load kLoad>
  static constexpr int kPixels = kLoad == Load::pairs ? 2 : 1;

  /// One chunk's values, each with those of the pixels that are loaded along with it.
  template <Load kLoad>
  using Gathered = Vector<decltype(load_unless<kPixels<kLoad> * sizeof(T)>(nullptr, 0)), kValues>;

  template <Load kLoad>
  [[nodiscard]] FKQ_DEVICE Gathered<kLoad> gather_chunk(const Place& cell, int chunk) const {
    constexpr int kBytes = kPixels<kLoad> * sizeof(T);
    const Input& in = p_.input;
    Gathered<kLoad> values;
    if constexpr (kLoad == Load::terms) {
      const Place* const terms = &in.terms[chunk * kValues];
      FKQ_UNROLL
      for (int v = 0; v < kValues; ++v)
        values[v] = load_unless<kBytes>(source(cell, terms[v]), cell.mask & terms[v].mask);
    } else {
      const T* const first = source(cell, {wrapping_product(chunk * kValues, in.channel_stride)});
      const unsigned obstacles = tail_bit_ != 0 && chunk >= in.last_chunks ? 1 : cell.mask & kColumnBits;
      FKQ_UNROLL
      for (int v = 0; v < kValues; ++v)
        values[v] = load_unless<kBytes>(advanced(first, v * in.channel_stride), obstacles);
    }
    return values;
  }

  /// A warp takes one step's chunks at 32 neighbouring places at a time. That is a piece.
  [[nodiscard]] FKQ_DEVICE int piece_count() const { return p_.tap_steps.value * p_.input.place_groups; }

  /// Loads up to `kPieces` before it stores any. A loop would leave values undefined where it ends early, and those
  /// would hold their registers throughout the producer.
  template <Load kLoad, int kPieces>
  FKQ_DEVICE void gather_pieces(int piece) const {
    const Input& in = p_.input;
    int place_group = piece;
    const int first_chunk = p_.tap_steps.take(place_group) * kStepChunks;
    const int place = place_group * kWarpLanes + lane_number();
    const Place cell = in_stage(places(p_)[place]);
    const Gathered<kLoad> chunks[kStepChunks] = {gather_chunk<kLoad>(cell, first_chunk),
                                                 gather_chunk<kLoad>(cell, first_chunk + 1)};
    if constexpr (kPieces > 1) {
      if (piece + kWarps < piece_count()) gather_pieces<kLoad, kPieces - 1>(piece + kWarps);
    }
    FKQ_UNROLL
    for (int turn = 0; turn < kPixels<kLoad>; ++turn) {
      // Every other four lanes store their second pixel first, so that eight neighbours use different banks.
      const int pixel = (lane_number() / 4 + turn) % kPixels<kLoad>;
      const int to = kLoad == Load::pairs ? place * in.place_cells + pixel * in.pair_cells : place;
      FKQ_UNROLL
      for (int i = 0; i < kStepChunks; ++i)
        store_shared(destination(first_chunk + i, to), as_chunk<T>(chunks[i].values, pixel));
    }
  }

  template <Load kLoad>
  FKQ_DEVICE void gather(int warp) const {
    constexpr int kPieces = kRegisters * sizeof(unsigned) / (kStepChunks * sizeof(Gathered<kLoad>));
#pragma unroll 1
    for (int piece = warp; piece < piece_count(); piece += kPieces * kWarps) gather_pieces<kLoad, kPieces>(piece);
  }

  const Parameters& p_;
  unsigned offset_;
  unsigned depth_bit_;
  unsigned tail_bit_;
  unsigned planes_;
};

template <class T, TileShape kTile, int kRegisters>
FKQ_DEVICE void produce(const Parameters& p, int warp) {
  constexpr int kThreads = kTile.producer_warps() * kWarpLanes;
  using Loader = PlaneLoader<T, kTile.producer_warps(), kRegisters>;
  Ring ring;
#pragma unroll 1
  for (int number = static_cast<int>(blockIdx.x); number < p.tiles; number += static_cast<int>(gridDim.x)) {
    const Tile tile(p, number, kTile.positions());
    meet(kProducerMeeting, kThreads);
#pragma unroll 1
    for (int place = thread_number(); place < Loader::place_count(p); place += kThreads)
      Loader::places(p)[place] = locate_cell(p, tile, place * p.input.place_cells);
    meet(kProducerMeeting, kThreads);
    await_inputs();

    const std::int64_t first_k_tile = std::int64_t{tile.group * p.filter_tiles.value + tile.filter_tile} * p.k_tiles;
    const std::byte* weights = p.weights + first_k_tile * p.weight_bytes;
#pragma unroll 1
    for (int depth_tap = 0; depth_tap < p.input.depth_taps; ++depth_tap) {
#pragma unroll 1
      for (int block = 0; block < p.channel_blocks; ++block, weights += p.weight_bytes) {
        const unsigned stage = stage_address(p, ring.stage());
        ring.await_empty();
        if (thread_number() == 0 && (!p.weights_stay || ring.is_on_first_lap()))
          ring.full().start_bulk_copy(stage, weights, p.weight_bytes);
        Loader(p, depth_tap, block, stage + p.weight_bytes).load(warp, ring.full());
        ring.advance(p.stages);
      }
    }
  }
  commit_copies();
  await_copies<0>(0);
}

}  // namespace fkq::cuda::halo
