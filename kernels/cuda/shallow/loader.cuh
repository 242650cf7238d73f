// What all threads of a block of the shallow kernel copy into shared memory together.
#pragma once

#include "kernels/cuda/shallow/parameters.cuh"

namespace fkq::cuda::shallow {

FKQ_DEVICE int block_threads() { return static_cast<int>(blockDim.x); }

/// The lines of one block of channels under one tile.
template <class T>
class StageLines {
 public:
  FKQ_DEVICE StageLines(const Parameters& p, int group, int tile_number, int channel_block, int stage) : in_(p.input) {
    const Tile tile(p, tile_number);
    channel_ = channel_block * in_.channels.count.value;
    z_ = tile.z * in_.z.step - in_.z.padding;
    y_ = tile.y * in_.y.step - in_.y.padding;
    x_ = tile.x * in_.x.step - in_.x.padding;
    offset_ = group * in_.group_stride + tile.image * in_.image_stride + channel_ * in_.channels.stride +
              z_ * in_.z_stride + y_ * in_.rows.stride + x_;
    memory_ = reinterpret_cast<T*>(shared_memory() + p.stages_at + stage * p.stage_bytes);
  }

  /// Where the corner of the tile's first window lies.
  [[nodiscard]] FKQ_DEVICE const std::byte* corner() const {
    return reinterpret_cast<const std::byte*>(memory_ + misalignment(offset_));
  }

  /// A thread takes one chunk of a row in several channels.
  FKQ_DEVICE void start_copies() const {
    const int channels = std::min(in_.channels.count.value, in_.all_channels - channel_);
#pragma unroll 1
    for (int number = thread_number(); number < in_.copying_threads; number += block_threads()) {
      int line_number = number;
      const int chunk_start = in_.line_chunks.take(line_number) * kValues;
      Line line = line_at(line_number);
#pragma unroll 1
      for (; line.channel < in_.channels.count.value; line = next_line(line)) {
        const int shift = chunk_start - misalignment(line.offset);
        const int x = x_ + shift;
        const bool has_values = line.is_inside && line.channel < channels && x > -kValues && x < in_.x.size;
        const int values = has_values ? std::min(in_.x.size - x, int{kValues}) : 0;
        const T* const from = advanced(static_cast<const T*>(in_.data), has_values ? line.offset + shift : 0);
        copy_start_async(shared_address(line.memory + shift), from, values * int{sizeof(T)});
      }
    }
    commit_copies();
  }

  /// A chunk that holds the start of an image's row has brought along what lies before, where the padding belongs.
  /// All threads call it, once the copies have landed.
  FKQ_DEVICE void clear_left_padding() const {
    if (!in_.is_ragged || x_ >= 0) return;
#pragma unroll 1
    for (int number = thread_number(); number < in_.lines * kValues; number += block_threads()) {
      const int place = -x_ - 1 - number % kValues;
      if (place >= 0 && place < in_.line_values) line_at(number / kValues).memory[place] = T{};
    }
    __syncthreads();
  }

 private:
  static constexpr int kValues = kChunkValues<T>;

  /// Its first value.
  struct Line {
    int offset;
    T* memory;
    int channel;
    /// Of its row and its plane.
    bool is_inside;
  };

  static FKQ_DEVICE int misalignment(int offset) { return offset & (kValues - 1); }
  static FKQ_DEVICE bool is_within(int place, int size) {
    return static_cast<unsigned>(place) < static_cast<unsigned>(size);
  }

  [[nodiscard]] FKQ_DEVICE Line line_at(int number) const {
    const int row = in_.rows.count.take(number);
    const int plane = in_.planes.count.take(number);
    const int channel = number;
    const int place = row * in_.rows.pitch + plane * in_.planes.pitch + channel * in_.channels.pitch;
    return {.offset = offset_ + row * in_.rows.stride + plane * in_.planes.stride + channel * in_.channels.stride,
            .memory = memory_ + misalignment(offset_) + place,
            .channel = channel,
            .is_inside = is_within(y_ + row, in_.y.size) && is_within(z_ + plane * in_.z_dilation, in_.z.size)};
  }

  [[nodiscard]] FKQ_DEVICE Line next_line(const Line& line) const {
    const int step = in_.channels_at_once;
    return {line.offset + step * in_.channels.stride, line.memory + step * in_.channels.pitch, line.channel + step,
            line.is_inside};
  }

  const Input& in_;
  T* memory_;
  int offset_;
  int channel_;
  int z_;
  int y_;
  int x_;
};

/// The chunk of that number among those of a block's filters.
template <class T>
struct WeightChunk {
  FKQ_DEVICE WeightChunk(const Parameters& p, const FilterTile& filters, int number) {
    const Weights& w = p.weights;
    const int chunk = w.padded_chunks.take(number);
    const int term = chunk * kChunkValues<T>;
    values = number < filters.count ? w.terms - term : 0;
    from = advanced(static_cast<const T*>(w.data), values > 0 ? (filters.first + number) * w.terms + term : 0);
    to = shared_address(shared_memory()) + p.weights_at + number * w.pitch + chunk * kChunkBytes;
  }

  const T* from;
  unsigned to;
  /// That many are left of its filter. The others are zero.
  int values;
};

template <class T>
FKQ_DEVICE void load_weights(const Parameters& p, const FilterTile& filters, int tile_filters) {
  constexpr int kValues = kChunkValues<T>;
  constexpr int kTogether = 6;
  const int chunks = tile_filters * p.weights.padded_chunks.value;
  if (sizeof(T) == 2 && p.weights.has_whole_chunks) {
#pragma unroll 2
    for (int number = thread_number(); number < chunks; number += block_threads()) {
      const WeightChunk<T> chunk(p, filters, number);
      copy_async<kChunkBytes>(chunk.to, chunk.from, chunk.values > 0 ? 0 : 1);
    }
    return;
  }
#pragma unroll 1
  for (int first = thread_number(); first < chunks; first += kTogether * block_threads()) {
    unsigned bits[kTogether][kValues];
    unsigned places[kTogether];
    FKQ_UNROLL
    for (int turn = 0; turn < kTogether; ++turn) {
      const WeightChunk<T> chunk(p, filters, first + turn * block_threads());
      places[turn] = chunk.to;
      FKQ_UNROLL
      for (int i = 0; i < kValues; ++i)
        bits[turn][i] = load_unless<sizeof(T)>(chunk.from + i, i < chunk.values ? 0 : 1);
    }
    FKQ_UNROLL
    for (int turn = 0; turn < kTogether; ++turn) {
      Vector<Word<sizeof(T)>, kValues> factors;
      FKQ_UNROLL
      for (int i = 0; i < kValues; ++i) factors[i] = sizeof(T) == 2 ? bits[turn][i] : rounded_to_tf32(bits[turn][i]);
      if (first + turn * block_threads() < chunks) store_shared(places[turn], from_bits<uint4>(factors));
    }
  }
}

/// The terms that fill the last step up lie at the window's corner.
template <class T>
FKQ_DEVICE void list_terms(const Parameters& p) {
  int* const places = reinterpret_cast<int*>(shared_memory() + p.terms_at);
#pragma unroll 1
  for (int term = thread_number(); term < p.stage_steps * kStepBytes / int{sizeof(T)}; term += block_threads())
    places[term] = term < p.stage_terms ? p.term_places.offset(term) : 0;
}

}  // namespace fkq::cuda::shallow
