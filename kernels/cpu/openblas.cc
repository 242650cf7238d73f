#include <cblas.h>

#include <limits>

#include "kernels/cpu/cpu_device.h"
#include "kernels/runtime/matrix.h"

namespace fkq::cpu {
namespace {

class OpenblasKernel final : public Kernel {
 public:
  explicit OpenblasKernel(Problem problem)
      : problem_(std::move(problem)),
        a_(as_matrix(problem_.a()).value()),
        b_(as_matrix(problem_.b()).value()),
        out_(as_matrix(problem_.out).value()) {}

  void launch(Stream& /*stream*/, const Arguments& arguments) const override {
    if (problem_.out.dtype == DType::fp64) {
      multiply<double>(cblas_dgemm, arguments);
    } else {
      multiply<float>(cblas_sgemm, arguments);
    }
  }

 private:
  template <class Real, class Gemm>
  void multiply(Gemm gemm, const Arguments& arguments) const {
    const View a(problem_.a(), arguments.inputs[kA]);
    const View b(problem_.b(), arguments.inputs[kB]);
    const View out(problem_.out, arguments.outputs[0]);
    Dims batches = problem_.out.shape;
    batches.resize(batches.size() - 2);
    const Walk walk(dense(out.dtype, batches));
    const auto transpose = [&](const Matrix& one) {
      return one.row_major == out_.row_major ? CblasNoTrans : CblasTrans;
    };
    const auto narrow = [](std::int64_t size) { return static_cast<blasint>(size); };
    for (std::int64_t batch = 0; batch < walk.count; ++batch) {
      const auto start = [&](const View& view) {
        return static_cast<Real*>(view.data) + view.offset(walk.index(batch));
      };
      gemm(out_.row_major ? CblasRowMajor : CblasColMajor, transpose(a_), transpose(b_), narrow(problem_.out.size(-2)),
           narrow(problem_.out.size(-1)), narrow(problem_.depth()), static_cast<Real>(arguments.scalars.alpha),
           start(a), narrow(a_.pitch), start(b), narrow(b_.pitch), 0, start(out), narrow(out_.pitch));
    }
  }

  Problem problem_;
  Matrix a_;
  Matrix b_;
  Matrix out_;
};

class Openblas final : public KernelFamily {
 public:
  [[nodiscard]] FamilyInfo info() const override { return {"openblas", 1, "OpenBLAS's fp32 and fp64 GEMM"}; }
  [[nodiscard]] bool is_library() const override { return true; }

  [[nodiscard]] std::optional<double> estimate_us(const Problem& problem, const Rates& rates) const override {
    if (problem.op != Op::gemm || problem.has_epilogue()) return std::nullopt;
    const DType dtype = problem.out.dtype;
    if (dtype != DType::fp32 && dtype != DType::fp64) return std::nullopt;
    for (const Operand* operand : {&problem.a(), &problem.b(), &problem.out}) {
      const auto matrix = as_matrix(*operand);
      if (operand->dtype != dtype || !matrix) return std::nullopt;
      if (std::max({matrix->pitch, operand->size(-1), operand->size(-2)}) > std::numeric_limits<blasint>::max()) {
        return std::nullopt;
      }
    }
    const std::int64_t calls = product(problem.out.shape) / problem.out.size(-1) / problem.out.size(-2);
    return 2 * floor_us(problem, rates) + rates.launch_us * static_cast<double>(calls);
  }

  [[nodiscard]] std::unique_ptr<Kernel> build(Stream& /*stream*/, const Problem& problem,
                                              const KernelSpec& /*spec*/) const override {
    return std::make_unique<OpenblasKernel>(problem);
  }
};

}  // namespace

std::unique_ptr<KernelFamily> make_openblas() { return std::make_unique<Openblas>(); }

}  // namespace fkq::cpu
