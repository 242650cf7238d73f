// The definition of a problem as a kernel: the check's reference, and the last resort of every job.
#include "kernels/cuda/common/common.cuh"
#include "kernels/cuda/common/families.h"

namespace fkq::cuda {
namespace {

constexpr int kThreads = 128;
constexpr std::int64_t kMostBlocks = 1 << 20;

struct Direct {
  Formula formula;
  PartView part;
};

/// `kLanes` threads share each output.
template <int kLanes>
__global__ void solve(const __grid_constant__ Direct p) {
  await_inputs();
  const int lane = static_cast<int>(threadIdx.x % kLanes);
  for (std::int64_t number = (std::int64_t{blockIdx.x} * kThreads + threadIdx.x) / kLanes; number < p.part.walk.count;
       number += std::int64_t{gridDim.x} * (kThreads / kLanes)) {
    const Index in_part = p.part.walk.index(number);
    const Index index = p.part.in_whole(in_part);
    double sum = p.formula.sum(index, lane, kLanes);
    for (int distance = kLanes / 2; distance > 0; distance /= 2) sum += __shfl_xor_sync(~0U, sum, distance);
    if (lane == 0) p.part.view.set(in_part, p.formula.finish(index, sum).value);
  }
}

class DirectKernel final : public Kernel {
 public:
  explicit DirectKernel(Problem problem) : problem_(std::move(problem)), parts_(output_parts(problem_)) {}

  void launch(Stream& stream, const Arguments& arguments) const override {
    if (problem_.out.order != Order::strided) stream.set_bytes(arguments.outputs[0], 0, problem_.out.bytes());
    const int lanes = problem_.b().size(problem_.op == Op::conv ? 1 : -2) >= 64 ? 32 : 1;
    Direct parameters{Formula(problem_, arguments.inputs, arguments.scalars)};
    for (std::size_t slot = 0; slot < parts_.size(); ++slot) {
      parameters.part = PartView(problem_, parts_[slot], arguments.outputs[slot]);
      const std::int64_t blocks =
          std::min(ceil_div<std::int64_t>(parameters.part.walk.count * lanes, kThreads), kMostBlocks);
      if (blocks > 0)
        CudaStream::from(stream).launch(lanes == 1 ? solve<1> : solve<32>, {dim3(blocks), kThreads}, parameters);
    }
  }

 private:
  Problem problem_;
  std::vector<OutputPart> parts_;
};

class DirectFamily final : public KernelFamily {
 public:
  [[nodiscard]] FamilyInfo info() const override {
    return {std::string(kDirectFamily), 1, "the definition itself, in float64: slow, but solves anything"};
  }

  [[nodiscard]] std::optional<double> estimate_us(const Problem& problem, const Rates& rates) const override {
    constexpr double kSlowdown = 150;
    return kSlowdown * flops(problem) / rates.fp32_flops + 20 * memory_us(problem, rates) + 10 * rates.launch_us;
  }

  [[nodiscard]] std::unique_ptr<Kernel> build(Stream& /*stream*/, const Problem& problem,
                                              const KernelSpec& /*spec*/) const override {
    return std::make_unique<DirectKernel>(problem);
  }
};

}  // namespace

std::unique_ptr<KernelFamily> make_direct() { return std::make_unique<DirectFamily>(); }

}  // namespace fkq::cuda
