#include "kernels/tune/check.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/problem/error.h"

namespace fkq {
namespace {

/// A problem with fewer distinct sums than this gets several trials, since one sum can be right by chance.
constexpr std::int64_t kEnoughSums = 128;
constexpr std::int64_t kMostTrials = 8;
/// Per sum, how many pairs of terms do not cancel.
constexpr double kLivePairs = 2;

/// Sizes the random factors so that results neither overflow nor saturate.
double amplitude_of(const Problem& problem, Role role) {
  const DType dtype = problem.inputs[role]->dtype;
  const DType other = problem.inputs[role == kA ? kB : kA]->dtype;
  if (dtype == DType::int8) {
    const bool has_room = problem.scaled || size_of(problem.out.dtype) >= 4 || size_of(other) > 1;
    return has_room ? 127 : 2;
  }
  if (is_fp8(dtype) || (role == kA && other != DType::int8)) return 1;
  return (other == DType::int8 ? 1.0 / 32 : 3) /
         std::sqrt(static_cast<double>(std::max<std::int64_t>(problem.depth(), 1)));
}

double root_mean_square(Stream& stream, const Buffer& sums, std::int64_t count) {
  std::vector<double> values(count);
  stream.download(values.data(), sums.get(), count * std::int64_t{sizeof(double)});
  return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) / static_cast<double>(count));
}

}  // namespace

Check::Check(const Device& device, Stream& stream, const Problem& problem, const OperandSet& operands)
    : stream_(stream), problem_(problem), operands_(operands), folding_(fold(problem)) {
  const std::int64_t sums = product(folding_.small.out.shape);
  if (sums == 0) return;
  const auto reference = device.registry().kernel(kDirectFamily).build(stream, folding_.small, {});
  for (const Pattern pattern : {Pattern::cancelling, Pattern::uniform}) {
    for (std::int64_t trial = 0; trial < std::min(ceil_div(kEnoughSums, sums), kMostTrials); ++trial) {
      trials_.push_back(make_trial(*reference, pattern, trials_.size()));
    }
  }
}

Check::Trial Check::make_trial(const Kernel& reference, Pattern pattern, std::uint64_t seed) const {
  const Problem& small = folding_.small;
  Trial trial{.pattern = pattern, .seed = seed, .sums = stream_.allocate(small.out.bytes())};
  const OperandSet operands(stream_, small, 0);
  fill_factors(small, operands, trial);
  void* const sums = trial.sums.get();
  reference.launch(stream_, {operands.arguments().inputs, {&sums, 1}});

  // A handful of sums can be small by chance, so the size that they should have counts too.
  const double expected = pattern == Pattern::cancelling
                              ? 1
                              : amplitude_of(problem_, kA) * amplitude_of(problem_, kB) / 3 *
                                    std::sqrt(static_cast<double>(std::max<std::int64_t>(problem_.depth(), 1)));
  trial.typical_sum = std::max(root_mean_square(stream_, trial.sums, product(small.out.shape)), expected / 2);
  trial.scalars = {.alpha = 1, .beta = problem_.op == Op::gemm ? -0.5 : 1, .clip = 2.5};
  if (pattern == Pattern::cancelling) {
    // Terms of size 1 must stay visible, whatever a transform's rounding does on the way.
    trial.typical_sum = std::max(trial.typical_sum, std::min(std::sqrt(static_cast<double>(problem_.depth())), 64.0));
    // A kernel may take the sign for granted, as one does that applies relu to the bare sum.
    if (problem_.scaled && seed % 2 == 0) trial.scalars.alpha = -1;
  } else if (problem_.scaled) {
    trial.scalars.alpha = (problem_.out.dtype == DType::int8 ? 40 : 2) / trial.typical_sum;
  }
  return trial;
}

void Check::fill_factors(const Problem& problem, const OperandSet& operands, const Trial& trial) const {
  for (const Role role : {kA, kB}) {
    Fill fill(problem, role, operands.input(role), 2 * trial.seed + role);
    fill.pattern = trial.pattern;
    fill.periods = folding_.periods[role];
    fill.amplitude = amplitude_of(problem_, role);
    const double pairs = static_cast<double>(problem.depth()) / 2;
    if (role == kB) fill.opposite_share = 1 - kLivePairs / std::max(pairs, 2 * kLivePairs);
    stream_.fill(fill);
  }
}

void Check::refill_others() const {
  for (int role = kB + 1; role < kRoleCount; ++role) {
    if (problem_.has(role)) operands_.refill(stream_, problem_, role);
  }
}

double Check::run(const Kernel& kernel, const Trial& trial) const {
  fill_factors(problem_, operands_, trial);
  refill_others();
  for (const GuardedBuffer& output : operands_.outputs()) output.poison(stream_);
  const GuardedBuffer workspace(stream_, kernel.workspace_bytes());
  const GuardedBuffer prepared(stream_, kernel.prepared_bytes());
  Arguments arguments = operands_.arguments();
  arguments.workspace = workspace.data();
  arguments.prepared = prepared.data();
  arguments.scalars = trial.scalars;
  kernel.prepare(stream_, arguments);
  kernel.launch(stream_, arguments);
  // The comparison reads them, and the kernel may have written over them.
  refill_others();

  Comparison comparison{.formula = Formula(problem_, arguments.inputs, trial.scalars),
                        .sums = View(folding_.small.out, trial.sums.get()),
                        .folds = folding_.folds,
                        .tolerance = Tolerance(problem_, trial.typical_sum)};
  const bool is_last = &trial == &trials_.back();
  float largest_error = 0;
  auto output = operands_.outputs().begin();
  for (const OutputPart& part : output_parts(problem_)) {
    comparison.part = PartView(problem_, part, output->data());
    const Verdict verdict = stream_.compare(comparison);
    if (verdict.wrong_count > 0) {
      const Index index = comparison.part.in_whole(comparison.part.walk.index(verdict.example_number));
      fail(Code::wrong_result, "{} of {} outputs are wrong on {}: {:.7g} at {}, where {:.7g} is right",
           verdict.wrong_count, comparison.part.walk.count,
           trial.pattern == Pattern::cancelling ? "small integers" : "random data", verdict.example.got,
           to_text(Dims(index.begin(), index.begin() + problem_.out.rank())), verdict.example.want);
    }
    if (is_last && !output->guards_intact(stream_)) fail(Code::wrong_result, "it writes outside the output");
    largest_error = std::max(largest_error, verdict.largest_error);
    ++output;
  }
  for (const auto& [buffer, bytes] :
       {std::pair{&workspace, kernel.workspace_bytes()}, std::pair{&prepared, kernel.prepared_bytes()}}) {
    if (is_last && bytes > 0 && !buffer->guards_intact(stream_)) {
      fail(Code::wrong_result, "it writes outside its workspace");
    }
  }
  return largest_error / (trial.typical_sum * std::abs(trial.scalars.alpha));
}

double Check::require_right(const Kernel& kernel, const std::function<void()>& pause) const {
  double error = 0;
  for (const Trial& trial : trials_) {
    if (pause && &trial != &trials_.front()) pause();
    error = run(kernel, trial);
  }
  return error;
}

}  // namespace fkq
