// The check against kernels with planted faults.
#include <algorithm>

#include <gmock/gmock.h>

#include "kernels/base/error.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/tune/search.h"
#include "tests/support/jobs.h"

namespace fkq::test {
namespace {

using testing::HasSubstr;

enum class Fault : std::uint8_t {
  none,
  drops_tail,
  drops_one_term,
  narrow_partial_sums,
  skips_one_output,
  swaps_tiles,
  overruns,
  ignores_alpha,
  lacks_memory,
  shares_errors,
  spreads_nans,
  hides_nans,
  reads_unused_addend,
  rounds_before_addends,
  sums_integers_in_fp32,
  wraps_round,
};

/// A 2D GEMM that claims to be the fastest of all.
class Planted final : public KernelFamily, public Kernel {
 public:
  explicit Planted(Fault fault, Problem problem = {}) : fault_(fault), problem_(std::move(problem)) {}

  [[nodiscard]] FamilyInfo info() const override { return {"planted"}; }
  [[nodiscard]] std::optional<double> estimate_us(const Problem&, const Rates&) const override { return 0; }
  [[nodiscard]] std::unique_ptr<Kernel> build(Stream&, const Problem& problem, const KernelSpec&) const override {
    return std::make_unique<Planted>(fault_, problem);
  }

  void launch(Stream&, const Arguments& arguments) const override {
    if (fault_ == Fault::lacks_memory) throw Error(Code::out_of_memory, "no room");
    Formula formula(problem_, arguments.inputs, arguments.scalars);
    if (fault_ == Fault::ignores_alpha) formula.scalars.alpha = 1;
    const PartView part(problem_, {problem_.out}, arguments.outputs[0]);
    for (std::int64_t number = 0; number < part.walk.count; ++number) {
      if (fault_ == Fault::skips_one_output && number == part.walk.count * 2 / 3) continue;
      const Index index = part.walk.index(number);
      const Index source =
          fault_ == Fault::swaps_tiles && index[0] >= 128 ? with_component(index, 0, index[0] - 64) : index;
      double value = formula.finish(index, sum(formula, source)).value;
      if (fault_ == Fault::hides_nans) value = std::fmax(value, 0);
      if (fault_ == Fault::reads_unused_addend)
        value += 0 * View(*problem_.inputs[kAddend], arguments.inputs[kAddend]).at(index);
      if (fault_ == Fault::wraps_round) value = static_cast<std::int32_t>(static_cast<std::int64_t>(value));
      part.view.set(index, value);
    }
    if (fault_ == Fault::overruns) store(problem_.out.dtype, arguments.outputs[0], part.walk.count, 0);
  }

 private:
  [[nodiscard]] double sum(Formula formula, const Index& index) const {
    if (fault_ == Fault::drops_tail) formula.inputs[kA].shape[1] -= problem_.depth() % 64;
    if (fault_ == Fault::drops_one_term) return formula.sum(index) - formula.sum(index, 4321, 1 << 30);
    const Index row_above = with_component(index, 0, std::max<std::int64_t>(index[0] - 1, 0));
    if (fault_ == Fault::shares_errors) return formula.sum(index) + 1e-9 * formula.sum(row_above);
    if (fault_ == Fault::spreads_nans) return formula.sum(index) + 0 * formula.sum(row_above);
    if (fault_ == Fault::sums_integers_in_fp32) return static_cast<float>(formula.sum(index));
    if (fault_ == Fault::rounds_before_addends) {
      return Fp16::decode(Fp16::encode(formula.sum(index) * formula.factor(index))) / formula.factor(index);
    }
    if (fault_ != Fault::narrow_partial_sums) return formula.sum(index);
    double total = 0;
    for (int piece = 0; piece < 4; ++piece) total += Fp16::decode(Fp16::encode(formula.sum(index, piece, 4)));
    return total;
  }

  Fault fault_;
  Problem problem_;
};

std::string rejection(Fault fault, const std::string& job) {
  const auto device = cpu::open_device(std::make_unique<Planted>(fault));
  return rejection_of(*device, *device->make_stream(), problem_of("'op':'gemm'," + job),
                      {.kernel = {.family = "planted"}});
}

TEST(Check, SeesLostTermsInEveryOutputTypeAndBehindEveryActivation) {
  for (const char* types : {"'dtype':'fp16','out_dtype':'fp32'", "'dtype':'fp16'", "'dtype':'bf16'", "'dtype':'fp32'",
                            "'dtype':'fp64'", "'dtype':'e4m3'", "'dtype':'e5m2','out_dtype':'e5m2'", "'dtype':'int8'",
                            "'dtype':'int8','out_dtype':'int8'", "'dtype':'fp32','allow_tf32':true",
                            "'dtype':'bf16','activation':'relu6'", "'dtype':'fp16','activation':'sigmoid'"}) {
    const std::string job = std::string(types) + ",'a':[1,11528],'b':[11528,8]";
    EXPECT_EQ(rejection(Fault::none, job), "") << job;
    EXPECT_THAT(rejection(Fault::drops_tail, job), HasSubstr("wrong on small integers")) << job;
    EXPECT_THAT(rejection(Fault::drops_one_term, job), HasSubstr("wrong on small integers")) << job;
  }
}

TEST(Check, SeesPartialSumsKeptInFp16) {
  EXPECT_THAT(rejection(Fault::narrow_partial_sums, "'dtype':'fp16','a':[49,1024],'b':[1024,64]"),
              HasSubstr("wrong on random data"));
}

TEST(Check, SeesAnErrorThatFollowsAnotherOutputsTerms) {
  for (const std::string dtype : {"'fp32'", "'bf16'"}) {
    EXPECT_THAT(rejection(Fault::shares_errors, "'a':[9,40],'b':[40,7],'dtype':" + dtype), HasSubstr("many sizes"));
  }
}

TEST(Check, SeesANanInAnOutputWhoseTermsHoldNone) {
  for (const std::string dtype : {"'fp64'", "'fp32'", "'fp16'", "'e4m3'"}) {
    EXPECT_THAT(rejection(Fault::spreads_nans, "'a':[9,40],'b':[40,7],'dtype':" + dtype), HasSubstr("with NaNs"));
  }
}

TEST(Check, SeesANanThatAnActivationHides) {
  EXPECT_THAT(rejection(Fault::hides_nans, "'a':[9,40],'b':[40,7],'activation':'relu'"), HasSubstr("with NaNs"));
}

TEST(Check, SeesAnAddendThatIsReadThoughBetaIsZero) {
  EXPECT_THAT(rejection(Fault::reads_unused_addend, "'a':[9,40],'b':[40,7],'c':[9,7]"), HasSubstr("with NaNs"));
}

TEST(Check, SeesAProductThatIsRoundedBeforeItsAddends) {
  for (const std::string addend : {"'c':[9,7]", "'bias':[7]", "'c':[9,7],'bias':[7],'activation':'gelu'"}) {
    const std::string job = "'dtype':'fp16','a':[9,40],'b':[40,7]," + addend;
    EXPECT_EQ(rejection(Fault::none, job), "") << job;
    EXPECT_THAT(rejection(Fault::rounds_before_addends, job), HasSubstr("wrong")) << job;
  }
}

TEST(Check, SeesIntegerSumsThatPassThroughFp32) {
  EXPECT_THAT(rejection(Fault::sums_integers_in_fp32, "'dtype':'int8','a':[9,1600],'b':[1600,7]"),
              HasSubstr("wrong on large integers"));
}

TEST(Check, SeesAnIntegerSumThatWrapsRound) {
  const std::string job = "'dtype':'int8','a':[1,131072],'b':[131072,2]";
  EXPECT_EQ(rejection(Fault::none, job), "");
  EXPECT_THAT(rejection(Fault::wraps_round, job), HasSubstr("past int32"));
}

TEST(Check, SeesOneUnwrittenOutputAmongMany) {
  EXPECT_THAT(rejection(Fault::skips_one_output, "'a':[300,8],'b':[8,300]"), HasSubstr("1 of 90000 outputs are wrong"));
}

TEST(Check, SeesMisplacedTiles) {
  EXPECT_THAT(rejection(Fault::swaps_tiles, "'a':[192,64],'b':[64,8]"), HasSubstr("wrong"));
}

TEST(Check, SeesAWritePastTheOutput) {
  EXPECT_THAT(rejection(Fault::overruns, "'a':[5,8],'b':[8,7]"), HasSubstr("writes outside the output"));
}

TEST(Check, SeesAnIgnoredAlpha) {
  EXPECT_THAT(rejection(Fault::ignores_alpha, "'a':[5,8],'b':[8,7]"), HasSubstr("wrong"));
}

TEST(Search, AChoiceForcedByALackOfMemoryIsNotForKeepingAndNeverDeterministic) {
  const auto device = cpu::open_device(std::make_unique<Planted>(Fault::lacks_memory));
  const auto stream = device->make_stream();
  Problem problem = problem_of("'op':'gemm','a':[8,100],'b':[100,8]");
  EXPECT_TRUE(search(*device, *stream, {problem}).is_temporary);
  problem.deterministic = true;
  EXPECT_EQ(error_of([&] { search(*device, *stream, {problem}); }), "no room");
}

TEST(Search, RecordsARejectedCandidateAndTakesTheNext) {
  const auto device = cpu::open_device(std::make_unique<Planted>(Fault::drops_tail));
  const Problem problem = problem_of("'op':'gemm','a':[8,100],'b':[100,8]");
  for (const Tune effort : {Tune::off, Tune::now}) {
    const Tuning tuning = search(*device, *device->make_stream(), {problem, effort});
    EXPECT_EQ(tuning.evidence.front().plan, "planted");
    EXPECT_THAT(tuning.evidence.front().rejected, HasSubstr("wrong on small integers"));
    EXPECT_FALSE(tuning.evidence.front().time_us);
    EXPECT_FALSE(tuning.choice.plan.uses("planted"));
    EXPECT_EQ(tuning.choice.searched(), effort == Tune::now);
  }
}

}  // namespace
}  // namespace fkq::test
