// Lays a convolution out for the halo kernel: its sheets, its stages and shared memory.
#pragma once

#include <vector>

#include "kernels/cuda/common/cuda_stream.h"
#include "kernels/cuda/common/windows.cuh"
#include "kernels/cuda/halo/packing.cuh"

namespace fkq::cuda::halo {

/// What a search chooses.
struct Options {
  std::size_t tile_number = 0;
  /// Of a stage. With 0, one stage takes every channel at every column of the filter.
  int chunks = 0;
  /// The widest that a strip may be. With 0, there is one.
  int strip = 0;

  [[nodiscard]] const TileShape& tile() const { return kTileShapes.at(tile_number); }
  [[nodiscard]] bool folds_columns() const { return chunks == 0; }
  [[nodiscard]] Settings settings() const {
    return {{"pixels", tile().positions()}, {"filters", tile().filters}, {"chunks", chunks}, {"strip", strip}};
  }
};

struct Tiling {
  Options options;
  Parameters parameters{};
  Packing packing{};
  Grid grid;
};

/// Whether the kernel can take it at all, in some tiling.
inline bool is_covered(const Problem& problem) {
  constexpr std::int64_t kLargestSetting = 1 << 16;
  if (problem.op != Op::conv || !has_plain_epilogue(problem) || problem.largest_span() > kMostIndexed / 2) return false;
  if (!is_half(problem.out.dtype) && (problem.out.dtype != DType::fp32 || !problem.may_use_tf32())) return false;
  for (int axis = 0; axis < kSpatialRank; ++axis) {
    if (problem.stride[axis] > UINT8_MAX || problem.dilation[axis] > kLargestSetting ||
        std::abs(problem.padding[axis]) > kLargestSetting ||
        problem.out.size(2 + axis) * problem.stride[axis] > kMostIndexed / 2)
      return false;
  }
  return problem.b().size(2) <= kMostDepthTaps && problem.b().size(3) <= kMostSteps &&
         problem.b().size(4) <= kMostSteps;
}

/// Builds one `Tiling`, a part at a time. A part returns false if the problem does not fit.
class Tiler {
 public:
  Tiler(const Problem& conv, const Options& options, const Hardware& hardware)
      : conv_(conv), hardware_(hardware), tiling_{options} {}

  std::optional<Tiling> lay_out() {
    describe_tensors();
    if (!list_terms() || !cut_sheets() || !list_phases()) return std::nullopt;
    list_steps();
    if (!place_in_shared_memory() || !describe_packing()) return std::nullopt;
    return tiling_;
  }

 private:
  static constexpr int kZ = 0;
  static constexpr int kY = 1;
  static constexpr int kX = 2;
  static constexpr int kLineChunks = 8;

  static int stride_of(const Operand& operand, int axis) { return static_cast<int>(operand.stride(axis)); }

  /// Whether runs of `count` values along `axis`, from a multiple of that, are contiguous and aligned.
  static bool has_runs(const Operand& operand, int axis, int count, std::int64_t length) {
    return operand.stride(axis) == 1 && length % count == 0 &&
           run_alignment(operand, axis) >= count * size_of(operand.dtype);
  }

  /// Those that a stage's steps go through.
  [[nodiscard]] int taps(int axis) const {
    return axis == kX && options_.folds_columns() ? 1 : static_cast<int>(conv_.b().size(2 + axis));
  }

  /// A pair starts at an even input. An odd padding therefore grows by one input, which the taps pass over.
  [[nodiscard]] int passed_over(int axis) const {
    return axis == kX && load_ == Load::pairs && conv_.padding[kX] % 2 != 0 ? 1 : 0;
  }

  /// How many positions further on a tap lies, and in which phase.
  [[nodiscard]] std::div_t distance(int axis, int tap) const {
    return std::div(tap * static_cast<int>(conv_.dilation[axis]) + passed_over(axis),
                    static_cast<int>(conv_.stride[axis]));
  }

  [[nodiscard]] int reach(int axis) const { return distance(axis, taps(axis) - 1).quot; }

  [[nodiscard]] Load choose_load() const {
    const Operand& x = conv_.a();
    if (options_.folds_columns() || channels_ % chunk_values_ != 0) return Load::terms;
    if (has_runs(x, 1, chunk_values_, channels_)) return is_half(x.dtype) ? Load::copies : Load::chunks;
    const bool needs_neighbours =
        conv_.stride[kX] == 1 || (conv_.stride[kX] % 2 == 0 && conv_.dilation[kX] == 1 && taps(kX) > 1);
    return needs_neighbours && has_runs(x, 4, 2, x.size(4)) ? Load::pairs : Load::singles;
  }

  /// With a stride, the inputs of a pair are of two phases, and else they are neighbouring cells.
  [[nodiscard]] bool pairs_phases() const { return load_ == Load::pairs && conv_.stride[kX] > 1; }
  [[nodiscard]] int place_cells() const { return load_ == Load::pairs && !pairs_phases() ? 2 : 1; }

  void describe_tensors() {
    const Operand& x = conv_.a();
    const Operand& out = conv_.out;
    const auto axis_of = [&](int axis) {
      return Axis{static_cast<int>(x.size(2 + axis)), stride_of(x, 2 + axis), static_cast<int>(conv_.stride[axis]),
                  static_cast<int>(conv_.dilation[axis]), static_cast<int>(conv_.padding[axis]) + passed_over(axis)};
    };
    p_.input = {.image_stride = stride_of(x, 0),
                .group_stride = conv_.groups > 1 ? channels_ * stride_of(x, 1) : 0,
                .z = axis_of(kZ),
                .y = axis_of(kY),
                .x = axis_of(kX),
                .depth_taps = taps(kZ),
                .folded_columns = options_.folds_columns() ? static_cast<int>(conv_.b().size(4)) : 1,
                .channel_stride = stride_of(x, 1),
                .load = load_,
                .place_cells = place_cells()};
    p_.output = {.store = Store::singles,
                 .height = static_cast<int>(out.size(3)),
                 .width = static_cast<int>(out.size(4)),
                 .filters = static_cast<int>(out.size(1) / conv_.groups),
                 .image_stride = stride_of(out, 0),
                 .filter_stride = stride_of(out, 1),
                 .z_stride = stride_of(out, 2),
                 .y_stride = stride_of(out, 3),
                 .x_stride = stride_of(out, 4)};
    if (has_runs(out, 4, 2, out.size(4))) p_.output.store = Store::pairs;
    if (has_runs(out, 1, tile_.run(value_bytes_), p_.output.filters)) p_.output.store = Store::runs;
  }

  bool list_terms() {
    const int columns = p_.input.folded_columns;
    if (columns > kMostFoldedColumns || (options_.folds_columns() && channels_ > kMostTerms)) return false;
    const int all_terms = channels_ * columns;
    p_.chunks = options_.folds_columns() ? round_up(ceil_div(all_terms, chunk_values_), kStepChunks) : options_.chunks;
    p_.chunk_bits = std::countr_zero(static_cast<unsigned>(p_.chunks));
    p_.tap_steps = Divisor(p_.chunks / kStepChunks);
    const int terms = p_.chunks * chunk_values_;
    if (terms > kMostTerms) return false;
    p_.channel_blocks = ceil_div(all_terms, terms);
    p_.k_tiles = p_.input.depth_taps * p_.channel_blocks;
    const int last_terms = all_terms - (p_.channel_blocks - 1) * terms;
    p_.input.last_chunks = last_terms / chunk_values_;
    const auto offset = [&](const Operand& operand, int term, std::int64_t dilation) {
      return static_cast<unsigned>(term / columns * operand.stride(1) + term % columns * dilation * operand.stride(4));
    };
    for (int term = 0; term < terms; ++term) {
      const unsigned mask = 1U << term % columns | (term < last_terms ? 0 : kPastLastChannel);
      p_.input.terms[term] = {offset(conv_.a(), term, conv_.dilation[kX]), mask};
      packing_.terms[term] = {offset(conv_.b(), term, 1), mask};
    }
    if (p_.channel_blocks > 1) {
      p_.input.block_stride = terms * stride_of(conv_.a(), 1);
      packing_.block_stride = terms * stride_of(conv_.b(), 1);
    }
    return true;
  }

  bool cut_sheets() {
    const Output& out = p_.output;
    const int strips = options_.strip > 0 ? ceil_div(out.width, options_.strip) : 1;
    const int multiple = out.store == Store::pairs ? 2 : place_cells();
    const int strip_width = round_up(ceil_div(out.width, strips), multiple);
    const int pitch =
        round_up(strip_width + reach(kX) - (strips == 1 ? shared_zeros(conv_, kX, reach(kX)) : 0), multiple);
    const int rows = out.height + reach(kY) - shared_zeros(conv_, kY, reach(kY));
    const std::int64_t positions = conv_.out.size(0) * conv_.out.size(2) * strips * rows * pitch;
    const std::int64_t halo_cells =
        tile_.positions() + std::int64_t{reach(kY)} * pitch + round_up(reach(kX), place_cells());
    const int filter_tiles = ceil_div(out.filters, tile_.filters);
    const std::int64_t tiles = ceil_div<std::int64_t>(positions, tile_.positions()) * filter_tiles * conv_.groups;
    if (positions > kMostIndexed || tiles > kMostIndexed || halo_cells * kChunkBytes > hardware_.shared_bytes)
      return false;
    p_.sheets = {Divisor(pitch),  Divisor(rows),
                 Divisor(strips), Divisor(conv_.out.size(2)),
                 strip_width,     static_cast<int>(conv_.out.size(0))};
    p_.input.halo_cells = Divisor(halo_cells);
    p_.tiles = static_cast<int>(tiles);
    p_.filter_tiles = Divisor(filter_tiles);
    p_.groups = Divisor(conv_.groups);
    return true;
  }

  /// Of the inputs that a tap reads. The second inputs of pairs count with the first.
  [[nodiscard]] uchar2 phase_start(int tap) const {
    const int x = distance(kX, tap % taps(kX)).rem;
    return {static_cast<std::uint8_t>(pairs_phases() ? x - x % 2 : x),
            static_cast<std::uint8_t>(distance(kY, tap / taps(kX)).rem)};
  }

  /// `phases` if it is not listed yet.
  [[nodiscard]] int phase_number(int tap) const {
    const Input& in = p_.input;
    const uchar2 start = phase_start(tap);
    int phase = 0;
    while (phase < in.phases && (in.phase_starts[phase].y != start.y || in.phase_starts[phase].x != start.x)) ++phase;
    return phase;
  }

  bool list_phases() {
    Input& in = p_.input;
    if (taps(kY) * taps(kX) * p_.chunks / kStepChunks > kMostSteps) return false;
    for (int tap = 0; tap < taps(kY) * taps(kX); ++tap) {
      if (phase_number(tap) < in.phases) continue;
      if (in.phases == kMostPhases) return false;
      in.phase_starts[in.phases++] = phase_start(tap);
    }
    in.place_groups = ceil_div(in.phases * in.halo_cells.value / in.place_cells, kWarpLanes);
    const int places = in.place_groups * kWarpLanes;
    in.pair_cells = pairs_phases() ? places : 1;
    // Planes start in different banks, for the threads that copy one cell's chunks.
    const int skew = load_ == Load::chunks ? std::max(kLineChunks / p_.chunks, 1) : 0;
    p_.plane_chunks = (load_ == Load::pairs ? 2 * places : places) + skew;
    p_.cell_chunks = load_ == Load::copies ? p_.chunks : 1;
    return true;
  }

  /// The cell at which a tap reads for a tile's first position.
  [[nodiscard]] int cell_of_tap(int tap) const {
    const std::div_t x = distance(kX, tap % taps(kX));
    const int in_halo = distance(kY, tap / taps(kX)).quot * p_.sheets.pitch.value + x.quot;
    return phase_number(tap) * p_.input.halo_cells.value + in_halo +
           (pairs_phases() ? x.rem % 2 * p_.input.pair_cells : 0);
  }

  void list_steps() {
    const int chunk_stride = load_ == Load::copies ? 1 : p_.plane_chunks;
    for (int tap = 0; tap < taps(kY) * taps(kX); ++tap) {
      for (int chunk = 0; chunk < p_.chunks; chunk += kStepChunks)
        p_.step_starts[p_.steps++] = chunk * chunk_stride + cell_of_tap(tap) * p_.cell_chunks;
    }
  }

  bool place_in_shared_memory() {
    constexpr int kLineBytes = kLineChunks * kChunkBytes;
    constexpr int kLeastStagesForStaying = 3;
    const int patch_bytes = tile_.patch_filters() * tile_.patch_pitch() * int{sizeof(float)};
    p_.weight_bytes = p_.steps * kStepChunks * tile_.filters * kChunkBytes;
    p_.stage_bytes = round_up(p_.weight_bytes + p_.chunks * p_.plane_chunks * kChunkBytes, kLineBytes);
    p_.affine_at = Ring::kBytes;
    p_.patches_at = p_.affine_at + 2 * kConsumers * tile_.filters * int{sizeof(float2)};
    p_.places_at = p_.patches_at + (p_.output.store == Store::runs ? 0 : kConsumerWarps * patch_bytes);
    p_.stages_at = round_up(p_.places_at + p_.input.place_groups * kWarpLanes * int{sizeof(Place)}, kLineBytes);
    p_.stages = std::min((hardware_.shared_bytes - p_.stages_at) / p_.stage_bytes, Ring::kMostStages);
    if (p_.stages < 2) return false;

    // A block keeps its filters if the blocks are a multiple of the tiles that share positions.
    int blocks = std::min(p_.tiles, hardware_.multiprocessors);
    const int sharing = p_.filter_tiles.value * p_.groups.value;
    const int even_blocks = blocks / sharing * sharing;
    const int even_stages = p_.stages / p_.k_tiles * p_.k_tiles;
    p_.weights_stay = even_blocks > 0 && ceil_div(p_.tiles, even_blocks) == ceil_div(p_.tiles, blocks) &&
                      even_stages >= std::min(p_.stages, kLeastStagesForStaying);
    if (p_.weights_stay) {
      blocks = even_blocks;
      p_.stages = even_stages;
    }
    p_.lead = p_.tiles > blocks ? std::min({p_.stages / 2, p_.k_tiles, 2}) : 0;
    tiling_.grid = {dim3(blocks), tile_.threads(), p_.stages_at + p_.stages * p_.stage_bytes};
    return true;
  }

  bool describe_packing() {
    const Operand& w = conv_.b();
    const std::int64_t count = conv_.groups * p_.filter_tiles.value * p_.k_tiles * (p_.weight_bytes / kChunkBytes);
    if (count > kMostIndexed) return false;
    packing_.count = static_cast<int>(count);
    packing_.tap_columns = Divisor(taps(kX));
    packing_.tap_rows = Divisor(taps(kY));
    packing_.depth_taps = Divisor(taps(kZ));
    packing_.chunks = Divisor(p_.chunks);
    packing_.channel_blocks = Divisor(p_.channel_blocks);
    packing_.filter_pairs = Divisor(tile_.filters / kPackedTogether);
    packing_.filter_tiles = p_.filter_tiles;
    packing_.run = Divisor(p_.output.store == Store::runs ? tile_.run(value_bytes_) : 2);
    packing_.filters = p_.output.filters;
    packing_.filter_stride = stride_of(w, 0);
    packing_.z_stride = stride_of(w, 2);
    packing_.y_stride = stride_of(w, 3);
    packing_.x_stride = stride_of(w, 4);
    return true;
  }

  const Problem& conv_;
  const Hardware& hardware_;
  Tiling tiling_;
  const Options& options_ = tiling_.options;
  const TileShape& tile_ = options_.tile();
  Parameters& p_ = tiling_.parameters;
  Packing& packing_ = tiling_.packing;
  /// Of one group.
  int channels_ = static_cast<int>(conv_.b().size(1));
  int value_bytes_ = size_of(conv_.out.dtype);
  int chunk_values_ = kChunkBytes / value_bytes_;
  Load load_ = choose_load();
};

}  // namespace fkq::cuda::halo
