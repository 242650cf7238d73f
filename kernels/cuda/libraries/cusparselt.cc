// The cuSPARSELt family: a GEMM with one 2:4 factor, which is compressed first; just once if it is constant.
#include <cusparseLt.h>

#include <algorithm>
#include <mutex>

#include "kernels/cuda/common/families.h"
#include "kernels/cuda/common/shared_library.h"
#include "kernels/runtime/draft.h"
#include "kernels/runtime/matrix.h"

namespace fkq::cuda {
namespace {

const SharedLibrary& library() {
  static const SharedLibrary kLibrary({"libcusparseLt.so.0", FKQ_CUSPARSELT_ROOT "/lib/libcusparseLt.so.0"});
  return kLibrary;
}

#define FKQ_SPARSE(name) FKQ_SYMBOL(library(), cusparseLt##name)

void check(cusparseStatus_t status, const char* doing) {
  if (status == CUSPARSE_STATUS_SUCCESS) return;
  fail(status == CUSPARSE_STATUS_ALLOC_FAILED ? Code::out_of_memory : Code::unsupported,
       "cuSPARSELt failed while {}: {}", doing, FKQ_SPARSE(GetErrorString)(status));
}

/// Its objects are structs whose sizes change between minor versions.
const cusparseLtHandle_t* handle() {
  static const cusparseLtHandle_t* const kHandle = [] {
    int major = 0;
    int minor = 0;
    check(FKQ_SPARSE(GetProperty)(MAJOR_VERSION, &major), "telling its version");
    check(FKQ_SPARSE(GetProperty)(MINOR_VERSION, &minor), "telling its version");
    if (major != CUSPARSELT_VER_MAJOR || minor != CUSPARSELT_VER_MINOR) {
      fail(Code::unsupported, "cuSPARSELt is {}.{}, but fkq was built for {}.{}", major, minor, CUSPARSELT_VER_MAJOR,
           CUSPARSELT_VER_MINOR);
    }
    static cusparseLtHandle_t storage;
    check(FKQ_SPARSE(Init)(&storage), "starting");
    return &storage;
  }();
  return kHandle;
}

/// One of the library's objects. They point at each other, so they stay in place.
template <class Object>
struct Owned {
  Owned() = default;
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() {
    if (destroy != nullptr) destroy(&object);
  }

  Object object{};
  cusparseStatus_t (*destroy)(const Object*) = nullptr;
};

/// The sparse factor always goes on the left, so for a sparse b this computes the transpose. An addend is first copied
/// into the output, where the library adds it to the sums before it rounds them.
class CusparseltKernel final : public Kernel {
 public:
  CusparseltKernel(Stream& stream, const Problem& problem, const Settings& settings)
      : sparse_role_(problem.sparse == Sparse::a ? kA : kB),
        addend_role_(problem.has(kAddend) ? kAddend : kBias),
        is_constant_(problem.inputs[sparse_role_]->constant) {
    if (const auto& addend = problem.inputs[addend_role_]) {
      copy_addend_ = make_map()->build(stream, {.op = Op::map, .inputs = {addend}, .out = problem.out}, {});
    }
    const bool swaps = sparse_role_ == kB;
    const std::int64_t m = problem.out.size(swaps ? 1 : 0);
    const std::int64_t n = problem.out.size(swaps ? 0 : 1);
    const std::int64_t k = problem.depth();
    const std::array pitches = {problem.a().stride(0), problem.b().stride(1)};
    const Matrix out = as_matrix(problem.out).value();
    const cudaDataType dtype = cuda_dtype(problem.a().dtype);
    check(FKQ_SPARSE(StructuredDescriptorInit)(handle(), &left_.object, m, k, pitches[sparse_role_], kFullAlignment,
                                               dtype, CUSPARSE_ORDER_ROW, CUSPARSELT_SPARSITY_50_PERCENT),
          "describing the sparse factor");
    left_.destroy = FKQ_SPARSE(MatDescriptorDestroy);
    check(FKQ_SPARSE(DenseDescriptorInit)(handle(), &right_.object, n, k, pitches[1 - sparse_role_], kFullAlignment,
                                          dtype, CUSPARSE_ORDER_ROW),
          "describing the dense factor");
    right_.destroy = left_.destroy;
    check(FKQ_SPARSE(DenseDescriptorInit)(handle(), &out_.object, m, n, out.pitch, kFullAlignment,
                                          cuda_dtype(problem.out.dtype),
                                          out.row_major != swaps ? CUSPARSE_ORDER_ROW : CUSPARSE_ORDER_COL),
          "describing the output");
    out_.destroy = left_.destroy;
    check(FKQ_SPARSE(MatmulDescriptorInit)(handle(), &matmul_, CUSPARSE_OPERATION_NON_TRANSPOSE,
                                           CUSPARSE_OPERATION_TRANSPOSE, &left_.object, &right_.object, &out_.object,
                                           &out_.object,
                                           dtype == CUDA_R_8I ? CUSPARSE_COMPUTE_32I : CUSPARSE_COMPUTE_32F),
          "describing the product");
    make_plan(static_cast<int>(setting_or(settings, "config", 0)));
  }

  [[nodiscard]] int configurations() const {
    int count = 0;
    check(FKQ_SPARSE(MatmulAlgGetAttribute)(handle(), &selection_.object, CUSPARSELT_MATMUL_ALG_CONFIG_MAX_ID, &count,
                                            sizeof count),
          "counting its algorithms");
    return count;
  }

  [[nodiscard]] std::int64_t workspace_bytes() const override {
    return scratch_bytes_ + (is_constant_ ? 0 : compressed_bytes_);
  }
  [[nodiscard]] std::int64_t prepared_bytes() const override { return is_constant_ ? compressed_bytes_ : 0; }

  void prepare(Stream& stream, const Arguments& arguments) const override {
    if (is_constant_) compress(stream, arguments);
  }

  void launch(Stream& stream, const Arguments& arguments) const override {
    if (!is_constant_) compress(stream, arguments);
    const auto alpha = static_cast<float>(arguments.scalars.alpha);
    float beta = 0;
    if (copy_addend_) beta = addend_role_ == kBias ? 1 : static_cast<float>(arguments.scalars.beta);
    if (beta != 0)
      copy_addend_->launch(stream, {.inputs = {arguments.inputs[addend_role_]}, .outputs = arguments.outputs});
    cudaStream_t queue = CudaStream::from(stream).get();
    const std::scoped_lock lock(mutex_);
    check(FKQ_SPARSE(Matmul)(handle(), &plan_.object, &alpha, compressed(arguments), arguments.inputs[1 - sparse_role_],
                             &beta, arguments.outputs[0], arguments.outputs[0], arguments.workspace, &queue, 1),
          "multiplying");
  }

 private:
  void make_plan(int configuration) {
    check(FKQ_SPARSE(MatmulAlgSelectionInit)(handle(), &selection_.object, &matmul_, CUSPARSELT_MATMUL_ALG_DEFAULT),
          "choosing an algorithm");
    selection_.destroy = FKQ_SPARSE(MatmulAlgSelectionDestroy);
    check(FKQ_SPARSE(MatmulAlgSetAttribute)(handle(), &selection_.object, CUSPARSELT_MATMUL_ALG_CONFIG_ID,
                                            &configuration, sizeof configuration),
          "choosing an algorithm");
    check(FKQ_SPARSE(MatmulPlanInit)(handle(), &plan_.object, &matmul_, &selection_.object), "planning");
    plan_.destroy = FKQ_SPARSE(MatmulPlanDestroy);
    std::size_t workspace = 0;
    std::size_t compressed = 0;
    std::size_t compressing = 0;
    check(FKQ_SPARSE(MatmulGetWorkspace)(handle(), &plan_.object, &workspace), "sizing its workspace");
    check(FKQ_SPARSE(SpMMACompressedSize)(handle(), &plan_.object, &compressed, &compressing),
          "sizing the compressed factor");
    scratch_bytes_ = round_up(static_cast<std::int64_t>(std::max(workspace, compressing)), kBufferAlignment);
    compressed_bytes_ = static_cast<std::int64_t>(compressed);
  }

  [[nodiscard]] void* compressed(const Arguments& arguments) const {
    return is_constant_ ? arguments.prepared : static_cast<std::byte*>(arguments.workspace) + scratch_bytes_;
  }

  void compress(Stream& stream, const Arguments& arguments) const {
    const std::scoped_lock lock(mutex_);
    check(FKQ_SPARSE(SpMMACompress)(handle(), &plan_.object, arguments.inputs[sparse_role_], compressed(arguments),
                                    arguments.workspace, CudaStream::from(stream).get()),
          "compressing");
  }

  Role sparse_role_;
  Role addend_role_;
  bool is_constant_;
  /// Null without an addend.
  std::unique_ptr<Kernel> copy_addend_;
  Owned<cusparseLtMatDescriptor_t> left_;
  Owned<cusparseLtMatDescriptor_t> right_;
  Owned<cusparseLtMatDescriptor_t> out_;
  cusparseLtMatmulDescriptor_t matmul_{};
  Owned<cusparseLtMatmulAlgSelection_t> selection_;
  Owned<cusparseLtMatmulPlan_t> plan_;
  std::int64_t scratch_bytes_ = 0;
  std::int64_t compressed_bytes_ = 0;
  mutable std::mutex mutex_;
};

/// At most one addend, which the output's type holds exactly.
bool has_sparse_epilogue(const Problem& problem) {
  if (problem.has_scales() || problem.activation != Activation::identity) return false;
  if (problem.has(kAddend) && problem.has(kBias)) return false;
  const auto& addend = problem.inputs[problem.has(kAddend) ? kAddend : kBias];
  return !addend || addend->dtype == problem.out.dtype;
}

class Cusparselt final : public KernelFamily {
 public:
  /// The library is not part of the environment, since most hosts never load it. Its version is part of ours.
  [[nodiscard]] FamilyInfo info() const override {
    return {"cusparselt", 100000 + CUSPARSELT_VERSION, "NVIDIA's GEMM for a factor that is 2:4 sparse"};
  }

  [[nodiscard]] std::optional<double> estimate_us(const Problem& problem, const Rates& rates) const override {
    const bool is_sparse_gemm = problem.op == Op::gemm && problem.sparse != Sparse::none;
    if (!is_sparse_gemm || problem.out.rank() != 2 || !has_sparse_epilogue(problem)) return std::nullopt;
    const DType dtype = problem.a().dtype;
    const bool has_types = dtype == DType::int8 ? problem.out.dtype == DType::int32 && !problem.scaled
                                                : is_half(dtype) && problem.out.dtype == dtype;
    const auto out = as_matrix(problem.out);
    if (!has_types || problem.b().dtype != dtype || !out) return std::nullopt;
    // It multiplies integer sums by an fp32 alpha, which rounds the large ones.
    if (dtype == DType::int8 && problem.depth() / 2 * kLargestInt8Term > kLargestExactInFp32) return std::nullopt;
    const std::int64_t multiple = 32 / size_of(dtype);
    for (const auto& [operand, run] :
         {std::pair{&problem.a(), 1}, {&problem.b(), 0}, {&problem.out, out->run_axis()}}) {
      if (!operand->runs_along(run) || run_alignment(*operand, run) < kFullAlignment ||
          operand->size(0) % multiple != 0 || operand->size(1) % multiple != 0) {
        return std::nullopt;
      }
    }
    // It wins only on large products, so dense stays the rule unless a search says otherwise.
    const Operand& sparse = problem.sparse == Sparse::a ? problem.a() : problem.b();
    const double compressing = sparse.constant ? 0 : 4 * static_cast<double>(sparse.bytes()) / rates.bytes;
    return 1.5 * floor_us(problem, rates) + compressing + 2 * rates.launch_us;
  }

  [[nodiscard]] std::vector<Settings> propose(Stream& stream, const Problem& problem, Tune effort) const override {
    int count = 1;
    try {
      if (effort != Tune::off) count = std::max(CusparseltKernel(stream, problem, {}).configurations(), 1);
    } catch (const Error&) {
      count = 1;  // Building that one fails again, which puts the reason among the evidence.
    }
    std::vector<Settings> configurations(count);
    for (int number = 0; number < count; ++number) configurations[number] = {{"config", number}};
    return configurations;
  }

  [[nodiscard]] std::unique_ptr<Kernel> build(Stream& stream, const Problem& problem,
                                              const KernelSpec& spec) const override {
    return std::make_unique<CusparseltKernel>(stream, problem, spec.settings);
  }
};

}  // namespace

std::unique_ptr<KernelFamily> make_cusparselt() { return std::make_unique<Cusparselt>(); }

}  // namespace fkq::cuda
