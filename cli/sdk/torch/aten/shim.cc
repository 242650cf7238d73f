// Stands in PyTorch's dispatcher, and offers each call to libfkq. PyTorch has no stable way to do that, so this is
// built once for each of its minor versions. It needs none of PyTorch's CUDA headers, and serves its CPU and CUDA
// builds.
#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/AutogradState.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <algorithm>
#include <map>
#include <utility>

#include "cli/sdk/torch/interface.h"

namespace fkq::torch {
namespace {

/// In the order of `DType`.
constexpr std::array kScalarTypes = {at::kDouble,        at::kFloat,       at::kHalf, at::kBFloat16,
                                     at::kFloat8_e4m3fn, at::kFloat8_e5m2, at::kChar, at::kInt};
/// An argument has at most this many words.
constexpr std::size_t kLongestArgument = kMostWords / kMostArguments;

/// Set while fkq has a call, so that PyTorch's kernels, which call each other, are not offered again.
thread_local bool is_inside = false;

struct Original {
  c10::OperatorHandle handle;
  c10::SafeKernelFunction kernel;
};

bool is_plain(const at::Tensor& tensor) {
  static const c10::DispatchKeySet kPlainKeys(
      {c10::DispatchKey::CPU, c10::DispatchKey::CUDA, c10::DispatchKey::AutogradCPU, c10::DispatchKey::AutogradCUDA,
       c10::DispatchKey::ADInplaceOrView, c10::DispatchKey::AutocastCPU, c10::DispatchKey::AutocastCUDA});
  if ((tensor.key_set().raw_repr() & ~kPlainKeys.raw_repr()) != 0 || tensor.dim() > kMostAxes) return false;
  // A sharded model frees the memory of its weights between uses.
  return tensor.has_storage() && (tensor.numel() == 0 || tensor.storage().data() != nullptr);
}

bool is_expanded(const at::Tensor& tensor) { return is_plain(tensor) && std::ranges::count(tensor.strides(), 0) > 0; }

std::int64_t dtype_of(const at::Tensor& tensor) {
  return std::ranges::find(kScalarTypes, tensor.scalar_type()) - kScalarTypes.begin();
}

std::int64_t current_flags() {
  const at::Context& context = at::globalContext();
  const auto allows_tf32 = [&](at::Float32Op op) {
    return context.float32Precision(at::Float32Backend::CUDA, op) == at::Float32Precision::TF32;
  };
  const auto bit = [](bool is_set, Flag flag) { return is_set ? flag : 0; };
  return bit(allows_tf32(at::Float32Op::MATMUL), kMatmulTf32) | bit(allows_tf32(at::Float32Op::CONV), kConvTf32) |
         bit(context.deterministicAlgorithms(), kDeterministic) |
         bit(context.deterministicCuDNN(), kCudnnDeterministic) | bit(context.userEnabledMkldnn(), kMkldnn) |
         bit(context.userEnabledCuDNN(), kCudnn);
}

/// One call on its way through libfkq.
class Offer {
 public:
  /// `wanted` is the place of its result among the operator's.
  Offer(std::int64_t number, const Operator& op, c10::ArrayRef<c10::IValue> arguments, int wanted,
        const Original& functional, c10::DispatchKeySet keys)
      : arguments_(arguments), mask_(op.mask), wanted_(wanted), functional_(functional), keys_(keys) {
    call_.op = number;
    call_.word_count = 0;
    for (std::size_t place = 0; place < arguments.size(); ++place) add(place, (op.numbers >> place & 1) != 0);
    // A lazy copy must get memory of its own before it is written to.
    if (op.out >= 0 && call_.addresses[op.out] != nullptr)
      call_.addresses[op.out] = arguments[op.out].toTensor().mutable_data_ptr();
    call_.flags = current_flags();
    call_.autograd = static_cast<std::int64_t>(autograd());
    call_.stream = nullptr;
    if (device_.is_cuda()) {
      call_.stream = c10::impl::getDeviceGuardImpl(at::kCUDA)->getStream(device_).native_handle();
    } else if (at::get_num_threads() > 1) {
      call_.flags |= kSeveralThreads;
    }
  }

  Answer ask() {
    static constexpr Framework kFramework = {guarded<&Offer::make_output>, guarded<&Offer::allocate>,
                                             guarded<&Offer::release>, guarded<&Offer::spare_bytes>,
                                             guarded<&Offer::run_original>};
    return fkq_torch_offer(&call_, &kFramework, this);
  }

  at::Tensor output;
  at::Tensor original_result;

 private:
  template <auto Member, class... Values>
  static std::invoke_result_t<decltype(Member), Offer*, Values...> guarded(void* self, Values... values) try {
    return (static_cast<Offer*>(self)->*Member)(values...);
  } catch (const std::exception&) {
    // The call is then left to PyTorch, which raises the error itself if it lasts.
    return std::invoke_result_t<decltype(Member), Offer*, Values...>();
  }

  void put(std::int64_t word) { call_.words[call_.word_count++] = word; }
  void put(Word kind) { put(static_cast<std::int64_t>(kind)); }

  void put_integer(std::int64_t value) {
    put(Word::integer);
    put(value);
  }

  void add_tensor(std::size_t place, const at::Tensor& tensor) {
    if (!tensor.defined()) return put(Word::none);
    if (!is_plain(tensor) || dtype_of(tensor) == std::ssize(kScalarTypes)) return put(Word::other);
    if (device_.is_cpu()) device_ = tensor.device();
    needs_gradient_ = needs_gradient_ || tensor.requires_grad();
    put(Word::tensor);
    put(dtype_of(tensor));
    put(tensor.is_cuda() ? tensor.get_device() : -1);
    put(tensor.dim());
    for (const std::int64_t size : tensor.sizes()) put(size);
    for (const std::int64_t stride : tensor.strides()) put(stride);
    call_.addresses[place] = const_cast<void*>(tensor.const_data_ptr());
  }

  template <class Items>
  void add_items(Word kind, const Items& items) {
    if (items.size() + 2 > kLongestArgument) return put(Word::other);
    put(kind);
    put(static_cast<std::int64_t>(items.size()));
    for (const auto& item : items) put(static_cast<std::int64_t>(item));
  }

  void add(std::size_t place, bool is_number) {
    const c10::IValue& value = arguments_[place];
    call_.addresses[place] = nullptr;
    call_.numbers[place] = 0;
    if (std::cmp_equal(place, mask_)) return put_integer(wanted_);
    if (value.isTensor()) return add_tensor(place, value.toTensor());
    if (value.isNone()) return put(Word::none);
    if (value.isTensorList() && value.toListRef().size() == 1)
      return add_tensor(place, value.toListRef()[0].toTensor());
    if (value.isIntList()) return add_items(Word::list, value.toDimVector());
    if (value.isString()) return add_items(Word::text, value.toStringView());
    if (is_number && (value.isInt() || value.isDouble())) {
      call_.numbers[place] = value.toScalar().toDouble();
      return put(Word::number);
    }
    if (is_number || !(value.isInt() || value.isBool())) return put(Word::other);
    put_integer(value.toScalar().toLong());
  }

  /// An autograd function turns forward gradients off, which `no_grad` does not.
  [[nodiscard]] Autograd autograd() const {
    const c10::AutogradState& state = c10::AutogradState::get_tls_state();
    if (state.get_inference_mode()) return Autograd::off;
    if (state.get_grad_mode()) return needs_gradient_ ? Autograd::recording : Autograd::enabled;
    return state.get_fw_grad_mode() ? Autograd::off : Autograd::recording;
  }

  void* make_output(const Form* form) {
    original_result.reset();
    const auto rank = static_cast<std::size_t>(form->rank);
    output = at::empty_strided({form->shape.data(), rank}, {form->strides.data(), rank},
                               at::TensorOptions(device_).dtype(kScalarTypes.at(form->dtype)));
    return output.mutable_data_ptr();
  }

  void* allocate(std::int64_t bytes) {
    return blocks_.emplace_back(at::empty({bytes}, at::TensorOptions(device_).dtype(at::kByte))).mutable_data_ptr();
  }

  void release(void* address) {
    blocks_.erase(std::ranges::find(blocks_, address, [](const at::Tensor& block) { return block.data_ptr(); }));
  }

  std::int64_t spare_bytes() try {
    c10::DeviceAllocator* const allocator = c10::getDeviceAllocator(at::kCUDA);
    const auto stats = allocator->getDeviceStats(device_.index());
    const std::int64_t cached = stats.reserved_bytes[0].current - stats.active_bytes[0].current;
    return cached + static_cast<std::int64_t>(allocator->getMemoryInfo(device_.index()).first);
  } catch (const c10::Error&) {
    // A plugged-in allocator keeps no figures, so only trying tells.
    return std::numeric_limits<std::int64_t>::max();
  }

  bool run_original(const Call* other, Form* result) {
    original_result.reset();
    c10::Stack stack(arguments_.begin(), arguments_.begin() + functional_.handle.schema().arguments().size());
    for (std::size_t place = 0; other != nullptr && place < stack.size(); ++place) {
      if (other->numbers[place] != call_.numbers[place]) stack[place] = other->numbers[place];
      if (other->addresses[place] == nullptr) continue;
      const bool is_listed = stack[place].isTensorList();
      const at::Tensor like = is_listed ? stack[place].toListRef()[0].toTensor() : stack[place].toTensor();
      const at::Tensor moved = at::from_blob(other->addresses[place], like.sizes(), like.strides(), like.options());
      stack[place] = is_listed ? c10::IValue(c10::List<at::Tensor>({moved})) : c10::IValue(moved);
    }
    if (mask_ >= 0) {
      std::vector<bool> only_wanted(functional_.handle.schema().returns().size());
      only_wanted[wanted_] = true;
      stack[mask_] = only_wanted;
    }
    functional_.kernel.callBoxed(functional_.handle, keys_, &stack);
    original_result = std::move(stack[wanted_]).toTensor();
    if (original_result.dim() > kMostAxes) return false;
    *result = {original_result.mutable_data_ptr(), dtype_of(original_result), original_result.dim(), {}, {}};
    std::ranges::copy(original_result.sizes(), result->shape.begin());
    std::ranges::copy(original_result.strides(), result->strides.begin());
    return true;
  }

  Call call_;
  c10::ArrayRef<c10::IValue> arguments_;
  std::int64_t mask_;
  int wanted_;
  const Original& functional_;
  c10::DispatchKeySet keys_;
  at::Device device_ = at::kCPU;
  bool needs_gradient_ = false;
  c10::SmallVector<at::Tensor, 2> blocks_;
};

class Replacement final : public c10::OperatorKernel {
 public:
  Replacement(std::int64_t number, Original own, Original functional)
      : number_(number), op_(*fkq_torch_operator(number)), own_(std::move(own)), functional_(std::move(functional)) {}

  void operator()(const c10::OperatorHandle& handle, c10::DispatchKeySet keys, c10::Stack* stack) const {
    if (is_inside) return own_.kernel.callBoxed(handle, keys, stack);
    is_inside = true;
    const struct Leave {
      ~Leave() { is_inside = false; }
    } leave;
    if (op_.mask >= 0) return share_results(handle, keys, *stack);
    at::Tensor result = result_from_fkq(::torch::jit::last(*stack, op_.argument_count), 0, keys);
    if (!result.defined()) return own_.kernel.callBoxed(handle, keys, stack);
    ::torch::jit::drop(*stack, op_.argument_count);
    stack->emplace_back(std::move(result));
  }

 private:
  /// For an operator with a mask: PyTorch's kernel is asked only for the results that fkq leaves.
  void share_results(const c10::OperatorHandle& handle, c10::DispatchKeySet keys, c10::Stack& stack) const {
    const std::size_t first = stack.size() - op_.argument_count;
    const at::Tensor& dy = stack[first].toTensor();
    const at::Tensor& x = stack[first + 1].toTensor();
    if (is_expanded(dy) && is_plain(x) && dy.dim() == x.dim()) stack[first] = dy.contiguous(x.suggest_memory_format());
    std::vector<bool> left = stack[first + op_.mask].toBoolList().vec();
    std::array<at::Tensor, kOfferedResults> taken;
    for (int place = 0; place < kOfferedResults; ++place) {
      if (left.at(place)) taken[place] = result_from_fkq(::torch::jit::last(stack, op_.argument_count), place, keys);
      if (taken[place].defined()) left[place] = false;
    }
    if (std::ranges::count(left, true) > 0) {
      stack[first + op_.mask] = left;
      own_.kernel.callBoxed(handle, keys, &stack);
    } else {
      ::torch::jit::drop(stack, op_.argument_count);
      stack.resize(first + left.size(), at::Tensor());
    }
    for (int place = 0; place < kOfferedResults; ++place) {
      if (taken[place].defined()) stack[first + place] = std::move(taken[place]);
    }
  }

  /// Undefined if the call is left to PyTorch.
  [[nodiscard]] at::Tensor result_from_fkq(c10::ArrayRef<c10::IValue> arguments, int wanted,
                                           c10::DispatchKeySet keys) const {
    Offer offer(number_, op_, arguments, wanted, functional_, keys);
    const Answer answer = offer.ask();
    TORCH_CHECK_WITH(OutOfMemoryError, answer != Answer::out_of_memory, "fkq is out of memory for ", op_.name,
                     ", and under deterministic algorithms it may not leave the call to PyTorch");
    if (answer == Answer::left) return {};
    if (answer == Answer::in_original) return std::move(offer.original_result);
    if (op_.out < 0) return std::move(offer.output);
    const at::Tensor& out = arguments[op_.out].toTensor();
    if (answer == Answer::in_out_argument) return out;
    if (out.sizes() != offer.output.sizes()) out.resize_(offer.output.sizes());
    return out.copy_(offer.output);
  }

  std::int64_t number_;
  const Operator& op_;
  Original own_;
  Original functional_;
};

/// PyTorch warns of every kernel that is overridden.
class Silence final : public c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

struct Replacements {
  std::map<std::int64_t, std::vector<c10::RegistrationHandleRAII>> registrations;
  std::map<std::pair<std::int64_t, c10::DispatchKey>, Original> originals;
};

/// Never destroyed, since the dispatcher may go first.
Replacements& replacements() {
  static auto* const kAll = new Replacements;
  return *kAll;
}

}  // namespace
}  // namespace fkq::torch

/// Puts fkq in the place of one operator's kernels, after its functional form. Python calls this and the next.
extern "C" [[gnu::visibility("default")]] void fkq_shim_replace(std::int64_t number) {
  using namespace fkq::torch;
  const Operator& op = *fkq_torch_operator(number);
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  const auto handle = dispatcher.findSchema({op.name, op.overload});
  if (!handle || std::ssize(handle->schema().arguments()) != op.argument_count) return;
  Silence silence;
  const c10::WarningUtils::WarningHandlerGuard guard(&silence);
  for (const c10::DispatchKey key : {c10::DispatchKey::CPU, c10::DispatchKey::CUDA}) {
    if (!handle->hasComputedKernelForDispatchKey(key)) continue;
    const Original own{*handle, handle->getComputedKernelForDispatchKey(key)};
    replacements().originals.insert_or_assign({number, key}, own);
    const auto functional = replacements().originals.find({op.functional, key});
    if (functional == replacements().originals.end()) continue;
    auto kernel = c10::KernelFunction::makeFromBoxedKernel(
        c10::BoxedKernel::makeFromFunctor(std::make_unique<Replacement>(number, own, functional->second)));
    replacements().registrations[number].push_back(
        dispatcher.registerImpl(handle->operator_name(), key, std::move(kernel), std::nullopt, nullptr, "fkq"));
  }
}

extern "C" [[gnu::visibility("default")]] void fkq_shim_restore(std::int64_t number) {
  fkq::torch::replacements().registrations.erase(number);
}
