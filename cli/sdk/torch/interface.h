// What libfkq offers to a shim, which stands in PyTorch's dispatcher. There are two: aten/shim.cc, and for versions of
// PyTorch that it was not built for, fkq/torch/_python_shim.py. A shim knows nothing of any operator's meaning.
//
// All three come from one build, so this is no promise to other programs. Every field has 8 bytes, for Python's sake.
#pragma once

#include <array>
#include <cstdint>

namespace fkq::torch {

inline constexpr int kMostArguments = 16;
inline constexpr int kMostAxes = 5;
inline constexpr int kMostWords = 256;
/// Of an operator with a `mask`. Any later result stays with PyTorch: a bias's gradient is a plain sum.
inline constexpr int kOfferedResults = 2;

/// One of the operators that fkq replaces.
struct Operator {
  /// Such as "aten::addmm" and "out".
  const char* name;
  const char* overload;
  std::int64_t argument_count;
  /// The number of the operator that takes the first of these arguments, and returns a new tensor. It may be this one.
  std::int64_t functional;
  /// The argument that it writes to, or -1.
  std::int64_t out;
  /// The list of flags that says which of several tensors it is to return, or -1. Each of those is offered as a call of
  /// its own, which has the result's place as a `Word::integer` there. Those that are left share one call of PyTorch's.
  /// Such an operator starts with dy and x. An expanded dy, as a sum passes back, is first copied into x's layout.
  std::int64_t mask;
  /// A bit for each argument that is a `Word::number`.
  std::int64_t numbers;
};

/// Each argument is one of these, and then the words that its comment names.
enum class Word : std::uint8_t {
  none,
  /// Its `DType`, its GPU's number or -1, its rank, its shape and its strides. The address goes into `addresses`. A
  /// list of one tensor counts as that tensor.
  tensor,
  /// Its value. It may be a bool, or a type by PyTorch's number.
  integer,
  /// The length and the integers.
  list,
  /// The length and the letters.
  text,
  /// The value goes into `numbers`.
  number,
  /// Anything that a job cannot take, such as a tensor of another type, or one that is not plain values in memory.
  other,
};

/// The bits of `Call::flags`: PyTorch's settings that bear on a result, or on its strides.
enum Flag : std::uint8_t {
  kMatmulTf32 = 1,
  kConvTf32 = 2,
  kDeterministic = 4,
  kCudnnDeterministic = 8,
  kMkldnn = 16,
  kCudnn = 32,
  kSeveralThreads = 64,
};

/// Whether autograd may repeat a call, as activation checkpointing does.
enum class Autograd : std::uint8_t {
  off,
  /// Gradients are on, though no argument needs one.
  enabled,
  /// An argument needs a gradient, or the call is inside an autograd function.
  recording,
};

struct Call {
  std::int64_t op;
  std::int64_t flags;
  std::int64_t autograd;
  /// The current one of the first tensor's device.
  void* stream;
  std::int64_t word_count;
  /// These two are by argument.
  std::array<void*, kMostArguments> addresses;
  std::array<double, kMostArguments> numbers;
  std::array<std::int64_t, kMostWords> words;
};

struct Form {
  void* address;
  std::int64_t dtype;
  std::int64_t rank;
  std::array<std::int64_t, kMostAxes> shape;
  std::array<std::int64_t, kMostAxes> strides;
};

/// What a shim does for one call, which `self` stands for. Memory is on the call's device, in its stream's order.
/// None of these throws: those that return an address return null instead.
struct Framework {
  /// Makes the tensor that `Answer::in_output` returns. It first drops the original's result.
  void* (*make_output)(void* self, const Form* form);
  void* (*allocate)(void* self, std::int64_t bytes);
  void (*release)(void* self, void* address);
  /// How much a GPU's allocator could give.
  std::int64_t (*spare_bytes)(void* self);
  /// Runs PyTorch's own kernel for the functional operator, and keeps the result in place of the last. With `other`,
  /// it takes the addresses and numbers from there. Those lie in memory from `allocate`.
  bool (*run_original)(void* self, const Call* other, Form* result);
};

enum class Answer : std::uint8_t {
  /// The shim is to run PyTorch's kernel.
  left,
  /// It has run, on the call's own arguments.
  in_original,
  /// If the operator has an `out`, the shim is to copy the output there.
  in_output,
  in_out_argument,
  /// The shim is to raise that error, since leaving the call would make a deterministic program differ.
  out_of_memory,
};

}  // namespace fkq::torch

#pragma GCC visibility push(default)
extern "C" {

/// Null past the last.
const fkq::torch::Operator* fkq_torch_operator(std::int64_t number);
fkq::torch::Answer fkq_torch_offer(const fkq::torch::Call* call, const fkq::torch::Framework* framework, void* self);

// Python calls the rest.
/// `choices` is an export that alone is to be used, or null. Returns null, or why nothing has changed.
const char* fkq_torch_configure(bool takes_all, bool verifies, const char* choices);
/// For this thread's calls of the fused operators. With a null `tune`, they are only stated. Returns null, or
/// what is wrong.
const char* fkq_torch_request(const char* tune, bool races);
/// A JSON object on this thread's last call of a fused operator. It lasts until the thread's next question.
const char* fkq_torch_last_call();
/// With 1 before any stream begins a capture, and with -1 once it has ended.
void fkq_torch_count_capture(int change);
/// For the lines that end `fkq run`. An empty `text` only says that PyTorch was met. False outside `fkq run`.
bool fkq_torch_remark(const char* text, double overhead_seconds);
/// At the end of a process. Outside `fkq run`, it reports the process's problems. Returns null, or why it could not.
const char* fkq_torch_finish(const char* fkq_program);
}
#pragma GCC visibility pop
