// The ways in which a round's filters and pixels reach shared memory. Whatever does not exist arrives as zero.
#pragma once

#include "kernels/cuda/own/chunk.cuh"
#include "kernels/cuda/own/mma_parameters.cuh"

namespace fkq::cuda {

/// Feeds move bits, whichever 16-bit type those are.
using Bits = std::uint16_t;

inline constexpr int kRowPitch = kRoundTerms + kRowPadding;
inline constexpr int kChunksPerRow = kRoundTerms / kChunk;

FKQ_DEVICE int thread_number() { return static_cast<int>(threadIdx.x); }

/// Bytes of the chunk that starts at `term`.
FKQ_DEVICE int present_bytes(int terms, int term) {
  return std::clamp(terms - term, 0, int{kChunk}) * int{sizeof(Bits)};
}

template <int kRows, int kThreads>
class FilterFeed {
 public:
  FKQ_DEVICE FilterFeed(const MmaParameters& p, int batch, int first_filter)
      : base_(static_cast<const Bits*>(p.filters) + batch * p.filter_batch_stride),
        row_(first_filter + thread_number() / kChunksPerRow) {}

  FKQ_DEVICE void start(const MmaParameters& p, int first_term, Bits* tile) const {
    constexpr int kRowStep = kThreads / kChunksPerRow;
    const int term = first_term + thread_number() % kChunksPerRow * kChunk;
    const int bytes = present_bytes(p.windows.terms, term);
    Bits* const to = tile + thread_number() / kChunksPerRow * kRowPitch + thread_number() % kChunksPerRow * kChunk;
    if (p.filters_aligned) {
      FKQ_UNROLL
      for (int row = 0; row < kRows; row += kRowStep) {
        const bool exists = row_ + row < p.filter_count && bytes > 0;
        copy_async<16>(to + row * kRowPitch, base_ + (exists ? (row_ + row) * p.filter_stride + term : 0),
                       exists ? bytes : 0);
      }
      return;
    }
    FKQ_UNROLL
    for (int row = 0; row < kRows; row += kRowStep) {
      const int count = row_ + row < p.filter_count ? bytes / int{sizeof(Bits)} : 0;
      const Bits* const from = base_ + (count > 0 ? (row_ + row) * p.filter_stride + term * p.filter_term_stride : 0);
      Chunk<Bits> chunk;
      FKQ_UNROLL
      for (int i = 0; i < kChunk; ++i) chunk[i] = i < count ? from[i * p.filter_term_stride] : 0;
      store_vector(to + row * kRowPitch, chunk);
    }
  }

 private:
  const Bits* base_;
  int row_;
};

template <Feed kFeed, int kPixels, int kThreads>
class PixelFeed;

/// Each thread copies the same chunk of terms for several pixels.
template <int kPixels, int kThreads>
class PixelFeed<Feed::terms, kPixels, kThreads> {
 public:
  FKQ_DEVICE PixelFeed(const MmaParameters& p, const Bits* base, int first_pixel) : base_(base) {
    FKQ_UNROLL
    for (int i = 0; i < kRows; ++i)
      corners_[i] = p.windows.corner(first_pixel + thread_number() / kChunksPerRow + i * kRowStep);
  }

  FKQ_DEVICE void start(const MmaParameters& p, int first_term, Bits* tile) const {
    const int number = first_term + thread_number() % kChunksPerRow * kChunk;
    const int bytes = present_bytes(p.windows.terms, number);
    const Windows::Term term = p.windows.term(number);
    Bits* const to = tile + thread_number() / kChunksPerRow * kRowPitch + thread_number() % kChunksPerRow * kChunk;
    FKQ_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const bool exists = bytes > 0 && p.windows.is_inside(corners_[i], term);
      copy_async<16>(to + i * kRowStep * kRowPitch, base_ + (exists ? corners_[i].offset + term.offset : 0),
                     exists ? bytes : 0);
    }
  }

 private:
  static constexpr int kRowStep = kThreads / kChunksPerRow;
  static constexpr int kRows = kPixels / kRowStep;

  const Bits* base_;
  Windows::Corner corners_[kRows];
};

/// Each thread copies the same few pixels for several terms. The tile lies terms by pixels.
template <int kPixels, int kThreads>
class PixelFeed<Feed::pixels, kPixels, kThreads> {
 public:
  FKQ_DEVICE PixelFeed(const MmaParameters& p, const Bits* base, int first_pixel) {
    const int pixel = first_pixel + thread_number() * p.pixels_per_copy % kPixels;
    bytes_ = std::clamp(p.windows.pixels - pixel, 0, p.pixels_per_copy) * int{sizeof(Bits)};
    start_ = base + p.windows.corner(pixel).offset;
  }

  FKQ_DEVICE void start(const MmaParameters& p, int first_term, Bits* tile) const {
    if (p.pixels_per_copy == 8) {
      copy<8>(p, first_term, tile);
    } else if (p.pixels_per_copy == 4) {
      copy<4>(p, first_term, tile);
    } else {
      copy<2>(p, first_term, tile);
    }
  }

 private:
  template <int kCount>
  FKQ_DEVICE void copy(const MmaParameters& p, int first_term, Bits* tile) const {
    constexpr int kRowStep = kThreads * kCount / kPixels;
    const int first_row = thread_number() * kCount / kPixels;
    Bits* const to = tile + first_row * (kPixels + kRowPadding) + thread_number() * kCount % kPixels;
    FKQ_UNROLL
    for (int row = 0; row < kRoundTerms; row += kRowStep) {
      const int term = first_term + first_row + row;
      const bool exists = term < p.windows.terms;
      copy_async<kCount * sizeof(Bits)>(to + row * (kPixels + kRowPadding),
                                        start_ + (exists ? term * p.windows.channel_stride : 0), exists ? bytes_ : 0);
    }
  }

  const Bits* start_;
  int bytes_;
};

/// Each thread fetches several chunks of terms for one pixel, so that a warp's loads are neighbours. The block's
/// table says where each term lies.
template <int kPixels, int kThreads>
class PixelFeed<Feed::gather, kPixels, kThreads> {
 public:
  FKQ_DEVICE PixelFeed(const MmaParameters& p, const Bits* base, int first_pixel) {
    const Windows::Corner corner = p.windows.corner(first_pixel + thread_number() % kPixels);
    corner_ = base + corner.offset;
    missing_ = ~p.windows.mask(corner);
  }

  /// Starts loading into registers. `entries` are the round's, of which `count` will be multiplied.
  FKQ_DEVICE void fetch(const Windows::Entry* entries, int count) {
    FKQ_UNROLL
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      if (first_term(chunk) >= count) break;
      const auto some = load_vector<kChunk>(entries + first_term(chunk));
      FKQ_UNROLL
      for (int i = 0; i < kChunk; ++i)
        values_[chunk][i] = (some[i].needs & missing_) == 0 ? corner_[some[i].offset] : 0;
    }
  }

  FKQ_DEVICE void deposit(Bits* tile) const {
    FKQ_UNROLL
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      Vector<unsigned, kChunk / 2> pairs;
      FKQ_UNROLL
      for (int i = 0; i < kChunk / 2; ++i)
        pairs[i] = __byte_perm(values_[chunk][2 * i], values_[chunk][2 * i + 1], 0x5410);
      store_vector(reinterpret_cast<unsigned*>(tile + thread_number() % kPixels * kRowPitch + first_term(chunk)),
                   pairs);
    }
  }

 private:
  static constexpr int kChunks = kChunksPerRow * kPixels / kThreads;

  static FKQ_DEVICE int first_term(int chunk) {
    return (thread_number() / kPixels + chunk * (kThreads / kPixels)) * kChunk;
  }

  const Bits* corner_;
  unsigned missing_;
  unsigned values_[kChunks][kChunk] = {};
};

}  // namespace fkq::cuda
