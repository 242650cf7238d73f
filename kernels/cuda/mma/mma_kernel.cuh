// The mma kernel's main loop. Include it only to instantiate `mma_entry`.
#pragma once

#include "kernels/cuda/common/instances.h"
#include "kernels/cuda/common/mma_sync.cuh"
#include "kernels/cuda/mma/mma_epilogue.cuh"

namespace fkq::cuda {

/// A block's progress through its rounds, tile after tile, and through the ring of buffers that they take in turn.
struct Cursor {
  /// Returns whether that began a new tile.
  FKQ_DEVICE bool advance(const MmaParameters& p, int rounds, int tile_pixels) {
    stage = stage + 1 == p.stages ? 0 : stage + 1;
    if (++round < rounds) return false;
    round = 0;
    pixel += p.lanes.value * tile_pixels;
    return true;
  }

  [[nodiscard]] FKQ_DEVICE bool is_done(const MmaParameters& p) const { return pixel >= p.windows.pixels; }
  [[nodiscard]] FKQ_DEVICE int filter_stage(const MmaParameters& p) const { return p.filters_stay ? round : stage; }

  int pixel;
  int round = 0;
  int stage = 0;
};

template <class T, TileShape kTile, Feed kFeed>
FKQ_DEVICE void start_round(float* sums, unsigned pixels, unsigned filters, int warp, bool adds) {
  constexpr bool kTransposed = kFeed == Feed::columns;
  constexpr int kColumns = std::min(kTile.group_filters(), 128);
  // A descriptor counts 16 bytes as one.
  const std::uint64_t a = tile_at(pixels + warp_pixel(kTile, warp) / 64 * 64 * kRowBytes);
  const std::uint64_t b = tile_at(filters + warp_filter(kTile, warp) * kRowBytes);
  begin_products();
  FKQ_UNROLL
  for (int term = 0; term < kRoundTerms; term += 16) {
    FKQ_UNROLL
    for (int filter = 0; filter < kTile.group_filters(); filter += kColumns) {
      start_product<T, kColumns, kTransposed>(sums + filter / 2, a + term * (kTransposed ? kRowBytes : 2) / 16,
                                              b + (filter * kRowBytes + term * 2) / 16, adds || term > 0);
    }
  }
  commit_products();
}

/// `start_round` for any GPU. It has ended when it returns. From `terms` on, the round holds only zeros.
template <class T, TileShape kTile, Feed kFeed>
FKQ_DEVICE void multiply_round(float* sums, unsigned pixels, unsigned filters, int warp, bool adds, int terms) {
  const int pixel = warp_pixel(kTile, warp);
  const auto load_pixels = [&](int byte) {
    if constexpr (kFeed == Feed::columns)
      return load_transposed_first_factor(pixels + pixel / kStepRows * kRoundTerms * kRowBytes, pixel % kStepRows,
                                          byte);
    return load_first_factor(pixels, pixel, byte);
  };
  if (!adds) {
    FKQ_UNROLL
    for (int sum = 0; sum < kTile.group_filters() / 2; ++sum) sums[sum] = 0;
  }
  FKQ_UNROLL
  for (int byte = 0; byte < kRowBytes; byte += 2 * kStepBytes) {
    if (kFeed == Feed::gather && byte > 0 && byte >= terms * int{sizeof(Bits)}) break;
    const uint4 steps[1][2] = {{load_pixels(byte), load_pixels(byte + kStepBytes)}};
    add_two_steps<T, kTile.group_filters()>(sums, steps, filters + warp_filter(kTile, warp) * kRowBytes, byte);
  }
}

/// Loads run several rounds ahead of the products, and on into the block's next tiles.
template <TileShape kTile, Feed kFeed>
class Loader {
 public:
  static constexpr bool kGathers = kFeed == Feed::gather;

  FKQ_DEVICE Loader(const MmaParameters& p, const TilePlace& place, int first_term, int rounds)
      : filter_base_(advanced(static_cast<const Bits*>(p.filters), place.batch * p.filter_batch_stride)),
        pixel_base_(advanced(static_cast<const Bits*>(p.pixels), place.batch * p.pixel_batch_stride)),
        first_term_(first_term),
        rounds_(rounds),
        first_pixel_(place.pixel),
        ahead_{place.pixel} {
    filters_.aim(place.filter, p.filter_count, p.filter_stride);
    pixels_.aim(p, place.pixel);
    if constexpr (kGathers) {
      for (int term = thread_number(); term < rounds * kRoundTerms; term += kMmaThreads)
        table(p)[term] = p.windows.term(first_term + term);
      __syncthreads();
    }
  }

  static FKQ_DEVICE unsigned filter_tile(int stage) {
    return shared_address(shared_memory()) + stage * kTile.filters * kRowBytes;
  }
  static FKQ_DEVICE unsigned pixel_tile(const MmaParameters& p, int stage) {
    return shared_address(shared_memory()) + p.pixels_at + stage * kTile.pixels * kRowBytes;
  }

  /// Starts the copies of one more round, as one group.
  FKQ_DEVICE void start_copies(const MmaParameters& p) {
    if (!ahead_.is_done(p)) {
      const int term = first_term_ + ahead_.round * kRoundTerms;
      if (!p.filters_stay || ahead_.pixel == first_pixel_) {
        const unsigned tile = filter_tile(ahead_.filter_stage(p));
        p.filters_aligned ? filters_.start(filter_base_, term, p.windows.terms, tile)
                          : filters_.copy_slowly(filter_base_, term, p.windows.terms, p.filter_term_stride, tile);
      }
      if constexpr (!kGathers) pixels_.start(p, pixel_base_, term, pixel_tile(p, ahead_.stage));
      if (ahead_.advance(p, rounds_, kTile.pixels) && !kGathers) pixels_.aim(p, ahead_.pixel);
      // Once our last loads are under way, the next kernel's prefetch keeps the memory busy.
      if (ahead_.is_done(p)) admit_next_kernel();
    }
    commit_copies();
  }

  /// Gathered pixels run one round ahead, in registers.
  FKQ_DEVICE void fetch(const MmaParameters& p, const Cursor& next) {
    if constexpr (kGathers) {
      if (next.is_done(p)) return;
      if (next.round == 0 && next.pixel != first_pixel_) pixels_.aim(p, next.pixel);
      pixels_.fetch(pixel_base_, table(p) + next.round * kRoundTerms,
                    p.windows.terms - first_term_ - next.round * kRoundTerms);
    }
  }

  /// Waits until the whole block has loaded the round that uses `tile`.
  template <Path kPath>
  FKQ_DEVICE void await_round(const MmaParameters& p, [[maybe_unused]] unsigned tile) const {
    if constexpr (kGathers) pixels_.deposit(tile);
    await_copies<kMostStages - 2>(p.stages - 2);
    if constexpr (kPath == Path::hopper) publish_tiles();
    __syncthreads();
  }

 private:
  static FKQ_DEVICE Windows::Term* table(const MmaParameters& p) {
    return reinterpret_cast<Windows::Term*>(shared_memory() + p.table_at);
  }

  const Bits* filter_base_;
  const Bits* pixel_base_;
  int first_term_;
  int rounds_;
  int first_pixel_;
  Cursor ahead_;
  RowFeed<kTile.filters> filters_;
  PixelFeed<kFeed, kTile.pixels> pixels_;
};

/// The grid is filter tiles times lanes, by batches, by splits.
template <class T, Path kPath, std::size_t kTileNumber, Feed kFeed>
__global__ void __launch_bounds__(kMmaThreads, kTileShapes[kTileNumber].most_blocks(kFeed))
    multiply_tiles(const __grid_constant__ MmaParameters p) {
  constexpr TileShape kTile = kTileShapes[kTileNumber];
  p.prefetch.start();
  if (kPath == Path::hopper && p.finishes_in_patches && p.partials == nullptr) greet_cluster();
  // The shuffle tells the compiler that the whole warp has the same value.
  const int warp = __shfl_sync(~0U, thread_number() / 32, 0);
  int lane = static_cast<int>(blockIdx.x);
  const int filter_tile = p.filter_tiles.take(lane);
  TilePlace place{static_cast<int>(blockIdx.y), filter_tile * kTile.filters, lane * kTile.pixels};
  const int first_term = static_cast<int>(blockIdx.z) * p.rounds * kRoundTerms;
  const int rounds = std::min(ceil_div(p.windows.terms - first_term, int{kRoundTerms}), p.rounds);
  Loader<kTile, kFeed> loader(p, place, first_term, rounds);
  Cursor cursor{place.pixel};

  await_inputs();
  const float bias = thread_number() < kTile.filters ? bias_at<T>(p, place.batch, place.filter + thread_number()) : 0;
  const bool loads_scale = p.has_scale && thread_number() < kTile.filters;
  const float scale = loads_scale ? scale_at<T>(p, place.batch, place.filter + thread_number()) : 0;
  loader.fetch(p, cursor);
#pragma unroll 1
  for (int stage = 1; stage < p.stages; ++stage) loader.start_copies(p);
  if (thread_number() < kTile.filters) reinterpret_cast<float*>(shared_memory() + p.bias_at)[thread_number()] = bias;
  if (loads_scale) reinterpret_cast<float*>(shared_memory() + p.scale_at)[thread_number()] = scale;

  float sums[kTile.group_filters() / 2] = {};
  const bool has_one_buffer = kPath == Path::portable && loader.kGathers && p.shares_pixel_buffer();
#pragma unroll 1
  for (int parity = 0; !cursor.is_done(p); parity ^= has_one_buffer ? 0 : 1) {
    if (has_one_buffer) __syncthreads();
    const unsigned pixels = loader.pixel_tile(p, loader.kGathers ? parity : cursor.stage);
    loader.template await_round<kPath>(p, pixels);
    const unsigned filters = loader.filter_tile(cursor.filter_stage(p));
    const bool adds = cursor.round > 0;
    [[maybe_unused]] const int terms = p.windows.terms - first_term - cursor.round * kRoundTerms;
    if constexpr (kPath == Path::hopper) start_round<T, kTile, kFeed>(sums, pixels, filters, warp, adds);
    place.pixel = cursor.pixel;
    const bool ends_tile = cursor.advance(p, rounds, kTile.pixels);
    loader.fetch(p, cursor);
    loader.start_copies(p);
    if constexpr (kPath == Path::hopper) {
      await_products(sums);
    } else {
      multiply_round<T, kTile, kFeed>(sums, pixels, filters, warp, adds, terms);
    }
    if (ends_tile && p.has_scale) scale_sums<kTile>(p, warp, sums);
    if (ends_tile && !p.finishes_in_patches) finish_tile<T, kPath, kTile>(p, place, warp, sums);
  }

  if (p.partials != nullptr) {
    FKQ_UNROLL
    for (int j = 0; j < kTile.group_filters() / 8; ++j) {
      *partial_at(p, j * kMmaWarps + warp, static_cast<int>(blockIdx.z)) = {sums[4 * j], sums[4 * j + 1],
                                                                            sums[4 * j + 2], sums[4 * j + 3]};
    }
  } else if (p.finishes_in_patches) {
    finish_in_cluster<T, kPath, kTile>(p, place, warp, sums);
  }
}

template <class T, Path kPath>
MmaEntry mma_entry(std::size_t tile, Feed feed) {
  const auto by_feed = instance<kTileShapes.size()>(tile, [](auto row) {
    return std::array<MmaEntry, 4>{
        multiply_tiles<T, kPath, row(), Feed::rows>, multiply_tiles<T, kPath, row(), Feed::taps>,
        multiply_tiles<T, kPath, row(), Feed::columns>, multiply_tiles<T, kPath, row(), Feed::gather>};
  });
  return by_feed.at(static_cast<std::size_t>(feed));
}

template <class T>
MmaEntry mma_finish_entry() {
  return finish_partials<T>;
}

}  // namespace fkq::cuda
