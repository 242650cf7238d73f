// Convolution with a large filter through cuFFT: pad, transform, multiply, transform back, guard, crop.
#include <cufft.h>

#include <algorithm>
#include <mutex>
#include <utility>

#include "kernels/cuda/common/families.h"
#include "kernels/cuda/common/shared_library.h"
#include "kernels/cuda/fft/guard.h"
#include "kernels/cuda/fft/spectra.h"

namespace fkq::cuda {
namespace {

const SharedLibrary& library() {
  static const SharedLibrary kLibrary({fmt::format("libcufft.so.{}", CUFFT_VER_MAJOR)});
  return kLibrary;
}

#define FKQ_FFT(name) FKQ_SYMBOL(library(), cufft##name)

void check(cufftResult status, const char* doing) {
  if (status == CUFFT_SUCCESS) return;
  fail(status == CUFFT_ALLOC_FAILED ? Code::out_of_memory : Code::unsupported, "cuFFT failed while {}: status {}",
       doing, static_cast<int>(status));
}

/// The least multiple of at least `size` with no prime factor above 5: those are cuFFT's fast ones.
std::int64_t smooth_size(std::int64_t size, std::int64_t multiple) {
  if (size == 1) return 1;
  for (std::int64_t candidate = round_up(size, multiple);; candidate += multiple) {
    std::int64_t rest = candidate;
    for (const int prime : {2, 3, 5}) {
      while (rest % prime == 0) rest /= prime;
    }
    if (rest == 1) return candidate;
  }
}

Dims transform_shape(const Problem& problem) {
  Dims shape;
  for (int axis = 0; axis < kSpatialRank; ++axis) {
    const std::int64_t padded = problem.padding[axis] + problem.a().size(2 + axis) + problem.padding_after(axis);
    shape.push_back(smooth_size(padded, axis + 1 == kSpatialRank ? kPlaneRun : 2));
  }
  return shape;
}

/// The planes of `operand`, each extended to `shape`.
Operand planes_of(const Operand& operand, const Dims& shape) {
  return dense(DType::fp32, {operand.size(0), operand.size(1), shape[0], shape[1], shape[2]});
}

std::array<int, kSpatialRank> spatial_shape(const Operand& operand) {
  return {static_cast<int>(operand.size(2)), static_cast<int>(operand.size(3)), static_cast<int>(operand.size(4))};
}

class Transform {
 public:
  Transform(const Operand& planes, cufftType type) {
    check(FKQ_FFT(Create)(&plan_), "starting");
    owner_ = {&plan_, [](const cufftHandle* plan) { FKQ_FFT(Destroy)(*plan); }};
    std::vector<long long> sizes(
        std::find_if(planes.shape.begin() + 2, planes.shape.end() - 1, [](auto size) { return size > 1; }),
        planes.shape.end());
    check(FKQ_FFT(SetAutoAllocation)(plan_, 0), "planning");
    check(FKQ_FFT(MakePlanMany64)(plan_, static_cast<int>(sizes.size()), sizes.data(), nullptr, 1, 0, nullptr, 1, 0,
                                  type, planes.size(0) * planes.size(1), &workspace_bytes_),
          "planning");
  }
  Transform(const Transform&) = delete;
  Transform& operator=(const Transform&) = delete;

  [[nodiscard]] std::int64_t workspace_bytes() const { return static_cast<std::int64_t>(workspace_bytes_); }

  [[nodiscard]] cufftHandle on(CudaStream& stream, void* workspace) const {
    check(FKQ_FFT(SetStream)(plan_, stream.get()), "taking a stream");
    check(FKQ_FFT(SetWorkArea)(plan_, workspace), "taking its workspace");
    return plan_;
  }

 private:
  cufftHandle plan_ = 0;
  std::shared_ptr<const cufftHandle> owner_;
  std::size_t workspace_bytes_ = 0;
};

class FftKernel final : public Kernel {
 public:
  FftKernel(Stream& stream, const Problem& problem)
      : problem_(problem),
        shape_(transform_shape(problem)),
        bins_(shape_[0] * shape_[1] * (shape_[2] / 2 + 1)),
        planes_{planes_of(problem.a(), shape_), planes_of(problem.b(), shape_), planes_of(problem.out, shape_)},
        transforms_{Transform(planes_[0], CUFFT_R2C), Transform(planes_[1], CUFFT_R2C),
                    Transform(planes_[2], CUFFT_C2R)} {
    const auto maps = make_map();
    maps_[kA] = maps->build(
        stream, {.op = Op::map, .inputs = {problem.a()}, .out = planes_[kA], .padding = problem.padding}, {});
    maps_[kB] = maps->build(stream, {.op = Op::map, .inputs = {problem.b()}, .out = planes_[kB]}, {});
    Problem finish{.op = Op::map,
                   .inputs = problem.inputs,
                   .out = problem.out,
                   .activation = problem.activation,
                   .scaled = problem.scaled};
    finish.inputs[kA] = cropped(planes_[kOut], problem.out.shape);
    finish.inputs[kB].reset();
    maps_[kOut] = maps->build(stream, finish, {});

    const auto reserve = [&](std::int64_t bytes) {
      return std::exchange(workspace_bytes_, workspace_bytes_ + round_up(bytes, kBufferAlignment));
    };
    for (int which = 0; which <= kOut; ++which) peaks_[which] = reserve(count(which) * std::int64_t{sizeof(unsigned)});
    peak_bytes_ = workspace_bytes_;
    for (int which = 0; which <= kOut; ++which) {
      values_[which] = reserve(planes_[which].bytes());
      spectra_[which] = reserve(count(which) * bins_ * std::int64_t{sizeof(float2)});
    }
    work_area_ = reserve(std::max(
        {transforms_[0].workspace_bytes(), transforms_[1].workspace_bytes(), transforms_[2].workspace_bytes()}));
  }

  [[nodiscard]] std::int64_t workspace_bytes() const override { return workspace_bytes_; }

  void launch(Stream& any_stream, const Arguments& arguments) const override {
    CudaStream& stream = CudaStream::from(any_stream);
    auto* const workspace = static_cast<std::byte*>(arguments.workspace);
    const auto planes = [&](int which) {
      return Planes{reinterpret_cast<float*>(workspace + values_[which]),
                    reinterpret_cast<unsigned*>(workspace + peaks_[which]), count(which)};
    };
    const auto spectra = [&](int which) { return reinterpret_cast<float2*>(workspace + spectra_[which]); };
    const auto transform = [&](int which) { return transforms_[which].on(stream, workspace + work_area_); };
    const auto images = static_cast<int>(problem_.out.size(0));
    const auto filters = static_cast<int>(problem_.out.size(1));
    const auto channels_per_group = static_cast<int>(problem_.b().size(1));
    const auto groups = static_cast<int>(problem_.groups);

    const std::scoped_lock lock(mutex_);
    stream.set_bytes(workspace, 0, peak_bytes_);
    for (const Role role : {kA, kB}) {
      void* const padded = planes(role).values;
      maps_[role]->launch(stream, {.inputs = {arguments.inputs[role]}, .outputs = {&padded, 1}});
      check(FKQ_FFT(ExecR2C)(transform(role), planes(role).values, spectra(role)), "transforming");
    }
    correlate_spectra(stream, {spectra(kA), spectra(kB), spectra(kOut), static_cast<int>(bins_), images,
                               channels_per_group, groups, filters, 1 / static_cast<float>(product(shape_))});
    check(FKQ_FFT(ExecC2R)(transform(kOut), spectra(kOut), planes(kOut).values), "transforming back");
    mend_inexact_outputs(stream, {.x = planes(kA),
                                  .w = planes(kB),
                                  .out = planes(kOut),
                                  .plane = spatial_shape(planes_[kOut]),
                                  .taps = spatial_shape(problem_.b()),
                                  .outputs = spatial_shape(problem_.out),
                                  .channels_per_group = channels_per_group,
                                  .groups = groups,
                                  .filters = filters});
    Arguments finish = arguments;
    finish.inputs[kA] = planes(kOut).values;
    maps_[kOut]->launch(stream, finish);
  }

 private:
  /// The arrays below hold x, w and then the output.
  static constexpr int kOut = 2;

  [[nodiscard]] int count(int which) const { return static_cast<int>(planes_[which].size(0) * planes_[which].size(1)); }

  Problem problem_;
  Dims shape_;
  std::int64_t bins_;
  std::array<Operand, 3> planes_;
  std::array<Transform, 3> transforms_;
  std::array<std::unique_ptr<Kernel>, 3> maps_;
  /// Places in the workspace, which starts with all the peaks.
  std::array<std::int64_t, 3> peaks_{};
  std::int64_t peak_bytes_ = 0;
  std::array<std::int64_t, 3> values_{};
  std::array<std::int64_t, 3> spectra_{};
  std::int64_t work_area_ = 0;
  std::int64_t workspace_bytes_ = 0;
  mutable std::mutex mutex_;
};

class Fft final : public KernelFamily {
 public:
  [[nodiscard]] FamilyInfo info() const override {
    return {"fft", 1, "convolution with a large filter, through cuFFT"};
  }

  [[nodiscard]] std::optional<double> estimate_us(const Problem& problem, const Rates& rates) const override {
    constexpr std::int64_t kLeastTaps = 64;
    if (problem.op != Op::conv || problem.stride != Spatial{1, 1, 1} || problem.dilation != Spatial{1, 1, 1})
      return std::nullopt;
    const auto is_exact_type = [](DType dtype) { return dtype == DType::fp64 || is_integer(dtype); };
    if (is_exact_type(problem.a().dtype) || is_exact_type(problem.b().dtype) || is_exact_type(problem.out.dtype))
      return std::nullopt;
    if (problem.depth() / problem.b().size(1) < kLeastTaps && problem.family != "fft") return std::nullopt;
    if (product(problem.out.shape) / problem.out.size(0) / problem.out.size(1) > kMostBins) return std::nullopt;
    const Dims shape = transform_shape(problem);
    if (shape.back() == 1 || product(shape) > kMostBins) return std::nullopt;

    // Each plane is padded or cropped, crosses memory about twice in its transform, and is read by the guard.
    const auto planes = [](const Operand& operand) { return static_cast<double>(operand.size(0) * operand.size(1)); };
    const double passes = 10 * (planes(problem.a()) + planes(problem.b()) + planes(problem.out)) +
                          planes(problem.out) * static_cast<double>(problem.b().size(1));
    return passes * static_cast<double>(product(shape)) * sizeof(float) / rates.bytes + 20 * rates.launch_us;
  }

  [[nodiscard]] std::unique_ptr<Kernel> build(Stream& stream, const Problem& problem,
                                              const KernelSpec& /*spec*/) const override {
    return std::make_unique<FftKernel>(stream, problem);
  }
};

}  // namespace

std::unique_ptr<KernelFamily> make_fft() { return std::make_unique<Fft>(); }

}  // namespace fkq::cuda
