// Lays a convolution out for the shallow kernel: its tiles, their lines and shared memory.
#pragma once

#include "kernels/cuda/common/cuda_stream.h"
#include "kernels/cuda/common/windows.cuh"
#include "kernels/cuda/shallow/parameters.cuh"

namespace fkq::cuda::shallow {

/// What a search chooses.
struct Options {
  std::size_t shape_number = 0;
  int warps = 0;
  /// The widest that a tile may be.
  int strip = 0;

  [[nodiscard]] const Shape& shape() const { return kShapes.at(shape_number); }
  [[nodiscard]] int pixels() const { return warps * kWarpPixels; }
  [[nodiscard]] Settings settings() const {
    return {{"pixels", pixels()}, {"filters", shape().filters}, {"strip", strip}};
  }
};

struct Tiling {
  Options options;
  Parameters parameters{};
  Grid grid;
  /// Blocks that share a multiprocessor.
  int resident = 0;
};

inline constexpr int kZ = 0;
inline constexpr int kY = 1;
inline constexpr int kX = 2;

/// More would put a warp's pixels into the same banks.
inline constexpr int kMostChannelsInLine = 8;

inline bool has_channels_in_line(const Problem& conv) {
  const Operand& x = conv.a();
  return conv.groups == 1 && x.size(1) <= kMostChannelsInLine && x.stride(1) == 1 && x.stride(4) == x.size(1);
}

inline bool has_pixel_rows(const Problem& conv) { return conv.out.stride(4) != 1; }

/// Whether the kernel can take it at all, in some tiling.
inline bool is_covered(const Problem& problem) {
  constexpr std::int64_t kLargestSetting = 1 << 12;
  constexpr std::int64_t kMostGroups = 1 << 10;
  constexpr std::int64_t kMostFilters = 1 << 9;
  if (!is_indexable_conv(problem) || !has_plain_epilogue(problem) || problem.has(kAddend)) return false;
  if (!is_half(problem.out.dtype) && (problem.out.dtype != DType::fp32 || !problem.may_use_tf32())) return false;
  if (problem.largest_span() > kMostIndexed / 2 || problem.a().alignment < kFullAlignment) return false;
  if (problem.groups > kMostGroups || problem.out.size(1) > kMostFilters * problem.groups) return false;
  for (int axis = 0; axis < kSpatialRank; ++axis) {
    if (std::max({problem.stride[axis], problem.dilation[axis], std::abs(problem.padding[axis])}) > kLargestSetting)
      return false;
  }
  const bool has_lines = problem.a().stride(4) == 1 || has_channels_in_line(problem);
  return has_lines && problem.depth() <= kLargestSetting && problem.out.stride(has_pixel_rows(problem) ? 1 : 4) == 1;
}

/// Builds one `Tiling`, a part at a time. A part returns false if the problem does not fit.
class Tiler {
 public:
  Tiler(const Problem& conv, const Options& options, const Hardware& hardware)
      : conv_(conv), hardware_(hardware), tiling_{options} {}

  std::optional<Tiling> lay_out() {
    describe_output();
    cut_tiles();
    describe_input();
    if (!place_lines()) return std::nullopt;
    list_terms();
    return place_in_shared_memory() ? std::optional(tiling_) : std::nullopt;
  }

 private:
  static constexpr int kBankBytes = 128;

  static int stride_of(const Operand& operand, int axis) { return static_cast<int>(operand.stride(axis)); }
  [[nodiscard]] int taps(int axis) const { return static_cast<int>(conv_.b().size(2 + axis)); }

  /// The inputs under that many outputs.
  [[nodiscard]] int extent(int axis, int outputs) const {
    return static_cast<int>((outputs - 1) * conv_.stride[axis] + (taps(axis) - 1) * conv_.dilation[axis] + 1);
  }

  void describe_output() {
    const Operand& out = conv_.out;
    Output& to = p_.output;
    to = {.height = static_cast<int>(out.size(3)),
          .width = static_cast<int>(out.size(4)),
          .image_stride = stride_of(out, 0),
          .filter_stride = stride_of(out, 1),
          .z_stride = stride_of(out, 2),
          .y_stride = stride_of(out, 3),
          .x_stride = stride_of(out, 4)};
    p_.weights.filters = static_cast<int>(out.size(1) / conv_.groups);
    const bool runs_along_filters = options_.shape().has_pixel_rows;
    to.run_bytes = longest_run_bytes(
        out, {to.image_stride, to.z_stride, to.y_stride, runs_along_filters ? to.x_stride : to.filter_stride,
              runs_along_filters ? p_.weights.filters : to.width});
  }

  void cut_tiles() {
    const Output& out = p_.output;
    const int multiple = options_.shape().has_pixel_rows ? 1 : out.run_bytes / value_bytes_;
    const int across = ceil_div(out.width, options_.strip);
    const int width = round_up(ceil_div(out.width, across), multiple);
    const int down = ceil_div(out.height, options_.pixels() / width);
    p_.tile_width = Divisor(width);
    p_.tile_height = ceil_div(out.height, down);
    p_.tiles_across = Divisor(across);
    p_.tiles_down = Divisor(down);
    p_.planes = Divisor(conv_.out.size(2));
    p_.tiles = static_cast<int>(conv_.out.size(0) * conv_.out.size(2) * across * down);
    p_.filter_tiles = Divisor(ceil_div(p_.weights.filters, options_.shape().filters));
  }

  void describe_input() {
    const Operand& x = conv_.a();
    const auto axis_of = [&](int axis, int values) {
      return InputAxis{static_cast<int>(x.size(2 + axis)) * values, static_cast<int>(conv_.stride[axis]) * values,
                       static_cast<int>(conv_.padding[axis]) * values};
    };
    const int z_dilation = taps(kZ) > 1 ? static_cast<int>(conv_.dilation[kZ]) : 0;
    const int own_lines = channels_ / pixel_values_;
    // A block of a step's worth of channels has a whole number of steps, whatever the filter.
    const int stage_channels = is_dense(conv_.b()) ? std::min(own_lines, kStepBytes / value_bytes_) : own_lines;
    p_.channel_blocks = ceil_div(own_lines, stage_channels);
    Input& in = p_.input;
    in = {.image_stride = stride_of(x, 0),
          .group_stride = conv_.groups > 1 ? channels_ * stride_of(x, 1) : 0,
          .z_stride = stride_of(x, 2),
          .z_dilation = z_dilation,
          .z = axis_of(kZ, 1),
          .y = axis_of(kY, 1),
          .x = axis_of(kX, pixel_values_),
          .all_channels = own_lines,
          .rows = {Divisor(extent(kY, p_.tile_height)), stride_of(x, 3)},
          .planes = {Divisor(taps(kZ)), z_dilation * stride_of(x, 2)},
          .channels = {Divisor(stage_channels), own_lines > 1 ? stride_of(x, 1) : 0},
          .line_values = extent(kX, p_.tile_width.value) * pixel_values_};
    const int strides = in.image_stride | in.group_stride | in.z_stride | in.rows.stride | in.channels.stride;
    in.is_ragged = strides % chunk_values_ != 0;
    in.line_chunks = Divisor(ceil_div(in.line_values + chunk_values_ - 1, chunk_values_));
  }

  /// The first pitch from `least` that suits the axis's stride, and starts within a chunk after that byte of the banks.
  [[nodiscard]] int pitch_for(const LineAxis& axis, int least, int bank_byte) const {
    int pitch = least + ((axis.stride - least) & (chunk_values_ - 1));
    while (((pitch * value_bytes_ - bank_byte) & (kBankBytes - 1)) >= kChunkBytes) pitch += chunk_values_;
    return pitch;
  }

  /// One load of a warp reads a few neighbouring lines of the windows, so those lie a quarter of the banks apart.
  bool place_lines() {
    constexpr int kQuarter = kBankBytes / 4;
    Input& in = p_.input;
    const std::int64_t lines = std::int64_t{in.rows.count.value} * in.planes.count.value * in.channels.count.value;
    if (lines * in.line_chunks.value * kChunkBytes > hardware_.shared_bytes) return false;
    in.lines = static_cast<int>(lines);
    const int channel_chunks = in.rows.count.value * in.planes.count.value * in.line_chunks.value;
    in.channels_at_once = std::clamp(options_.warps * kWarpLanes / channel_chunks, 1, in.channels.count.value);
    in.copying_threads = in.channels_at_once * channel_chunks;
    const int line = in.line_chunks.value * chunk_values_;
    in.rows.pitch = std::min(pitch_for(in.rows, line, kQuarter), pitch_for(in.rows, line, 3 * kQuarter));
    const int window_bytes =
        taps(kY) * static_cast<int>(conv_.dilation[kY]) % kBankBytes * in.rows.pitch * value_bytes_;
    in.planes.pitch = pitch_for(in.planes, in.rows.count.value * in.rows.pitch, window_bytes);
    in.channels.pitch =
        pitch_for(in.channels, in.planes.count.value * in.planes.pitch, taps(kZ) * (window_bytes % kBankBytes));
    const int values = in.channels.count.value * in.channels.pitch + chunk_values_;
    p_.stage_bytes = round_up(values * value_bytes_, kChunkBytes);
    return true;
  }

  /// Terms are numbered as the weights hold them.
  void list_terms() {
    const Input& in = p_.input;
    const int stage_channels = in.channels.count.value * pixel_values_;
    const auto dilated = [&](int axis, int pitch) { return static_cast<int>(conv_.dilation[axis]) * pitch; };
    std::array<std::pair<int, int>, Places::kAxes> axes = {
        {{taps(kX), dilated(kX, pixel_values_)},
         {taps(kY), dilated(kY, in.rows.pitch)},
         {taps(kZ), in.planes.pitch},
         {stage_channels, pixel_values_ > 1 ? 1 : in.channels.pitch}}};
    if (!is_dense(conv_.b())) std::ranges::rotate(axes, axes.end() - 1);
    for (int place = 0; place < Places::kAxes; ++place) {
      p_.term_places.sizes[place] = Divisor(axes[place].first);
      p_.term_places.strides[place] = axes[place].second * value_bytes_;
    }
    p_.stage_terms = stage_channels * taps(kZ) * taps(kY) * taps(kX);
    p_.stage_steps = ceil_div(p_.stage_terms * value_bytes_, kStepBytes);

    Weights& w = p_.weights;
    w.terms = static_cast<int>(conv_.depth());
    w.padded_chunks = Divisor(p_.channel_blocks * p_.stage_steps * kStepBytes / kChunkBytes);
    w.has_whole_chunks = conv_.b().alignment >= kChunkBytes && w.terms % chunk_values_ == 0;
    // An odd number of chunks spreads the filters over the banks.
    w.pitch = (w.padded_chunks.value + 1) * kChunkBytes;
  }

  bool place_in_shared_memory() {
    constexpr int kReservedBytes = 1024;
    const Shape& shape = options_.shape();
    p_.terms_at = shape.filters * int{sizeof(float2)};
    p_.weights_at = p_.terms_at + p_.stage_steps * kStepBytes / value_bytes_ * int{sizeof(int)};
    p_.patches_at = p_.weights_at + shape.filters * p_.weights.pitch;
    p_.stages_at = p_.patches_at + options_.warps * patch_bytes(value_bytes_);
    const int shared_bytes = p_.stages_at + kStages * p_.stage_bytes;
    if (shared_bytes > hardware_.shared_bytes) return false;
    tiling_.resident = std::min((hardware_.shared_bytes + kReservedBytes) / (shared_bytes + kReservedBytes),
                                shape.resident_blocks() * kMostWarps / options_.warps);
    const int filter_tiles = p_.filter_tiles.value * static_cast<int>(conv_.groups);
    const int most_blocks = std::max(hardware_.multiprocessors * tiling_.resident / filter_tiles, 1);
    tiling_.grid = {dim3(std::min(p_.tiles, most_blocks), filter_tiles), options_.warps * kWarpLanes, shared_bytes};
    return true;
  }

  const Problem& conv_;
  const Hardware& hardware_;
  Tiling tiling_;
  const Options& options_ = tiling_.options;
  Parameters& p_ = tiling_.parameters;
  /// Of one group.
  int channels_ = static_cast<int>(conv_.b().size(1));
  /// Of one line.
  int pixel_values_ = has_channels_in_line(conv_) ? channels_ : 1;
  int value_bytes_ = size_of(conv_.out.dtype);
  int chunk_values_ = kChunkBytes / value_bytes_;
};

}  // namespace fkq::cuda::shallow
