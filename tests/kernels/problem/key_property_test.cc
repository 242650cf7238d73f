// Seeded through RC_PARAMS, which ctest sets.
#include <fmt/format.h>
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include "kernels/cpu/cpu_device.h"
#include "kernels/problem/key.h"
#include "kernels/problem/problem_cache.h"
#include "kernels/runtime/built_plan.h"
#include "kernels/tune/search.h"
#include "tests/support/jobs.h"

namespace fkq::test {
namespace {

int any(int least, int most) { return *rc::gen::resize(100, rc::gen::inRange(least, most + 1)); }
std::string one_of(const std::vector<std::string>& words) { return *rc::gen::elementOf(words); }

/// The numbers that make a problem. No size is 1 and the image is wide, so that each of them matters.
using Choices = std::array<int, 12>;

Choices any_choices() {
  return {any(0, 1), any(2, 4), any(2, 5), any(2, 5), any(1, 2), any(0, 2),
          any(0, 1), any(0, 1), any(0, 1), any(0, 1), any(0, 1), any(0, 1)};
}

std::string spell_conv(const Choices& choices) {
  const auto [op, n, c, k, stride, padding, transposed, bias, relu, half, deterministic, limited] = choices;
  const auto per_axis = [](int value) {
    return fmt::format(fmt::runtime(one_of({"{0}", "{0}.0", "[{0}]", "[{0},{0}]"})), value);
  };
  std::string pad = one_of({per_axis(padding), fmt::format("[[{0},{0}],[{0},{0}]]", padding)});
  if (padding == 0) pad = one_of({pad, "'valid'", "null"});
  if (padding == 1) pad = one_of({pad, "'SAME'"});
  const std::string layout = transposed != 0 ? one_of({"'nhwc'", "'NDHWC'", "'channels_last'"})
                                             : one_of({"'nchw'", "'channels-first'", "null"});
  return fmt::format(fmt::runtime(transposed != 0 ? "'x':[{0},11,11,{1}],'w':[{2},3,3,{1}]"
                                                  : "'x':[{0},{1},11,11],'w':[{2},{1},3,3]"),
                     n, c, k) +
         fmt::format(",'op':'conv','layout':{},'stride':{},'padding':{}{}", layout, per_axis(stride), pad,
                     one_of({"", ",'groups':1", ",'dilation':[1]", ",'alpha':1.0"}));
}

std::string spell_gemm(const Choices& choices) {
  const auto [op, m, k, n, pairs, spare, transposed, bias, relu, half, deterministic, limited] = choices;
  const int depth = k + 10 * spare;
  const std::string a = one_of({fmt::format("[{},{}]", 10 * pairs + m, depth),
                                fmt::format("{{'shape':[1,{},{}],'seed':7}}", 10 * pairs + m, depth),
                                fmt::format("[{},1,{}]", 10 * pairs + m, depth)});
  return fmt::format("'op':{},'a':{},", one_of({"'gemm'", "'GEMM'"}), a) +
         (transposed != 0 ? fmt::format("'b':[{},{}],'trans_b':true", n, depth)
                          : fmt::format("'b':[{},{}]", depth, n)) +
         one_of({"", ",'trans_a':false", ",'alpha':0.25"});
}

/// One of the many ways to write the job.
std::string spell(const Choices& choices) {
  const auto [op, first, second, columns, stride, padding, transposed, bias, relu, half, deterministic, limited] =
      choices;
  std::string text = op == 0 ? spell_gemm(choices) : spell_conv(choices);
  if (bias != 0) text += fmt::format(",'bias':[{}]", columns);
  text +=
      relu != 0 ? one_of({",'activation':'relu'", ",'Activation':'ReLU'"}) : one_of({"", ",'activation':'identity'"});
  text += half != 0 ? one_of({",'dtype':'fp16'", ",'dtype':'half','out_dtype':'Float16'"})
                    : one_of({"", ",'dtype':'float32'"});
  text += deterministic != 0 ? ",'deterministic':true" : one_of({"", ",'deterministic':false"});
  if (limited != 0)
    text += one_of({",'workspace_limit':1048576", ",'workspace_limit':'1MiB'", ",'workspace_limit':'1024 kib'"});
  return text + one_of({"", ",'name':'x'", ",'tune':'now','priority':3,'calls':9"});
}

/// The same choices, but for one.
Choices neighbour_of(Choices choices) {
  const Choices other = any_choices();
  const auto place = static_cast<std::size_t>(any(0, static_cast<int>(choices.size()) - 1));
  RC_PRE(choices[place] != other[place]);
  choices[place] = other[place];
  return choices;
}

TEST(KeyProperty, TwoSpellingsOfOneProblemShareAKey) {
  EXPECT_TRUE(rc::check([] {
    const Choices choices = any_choices();
    const std::string one = spell(choices);
    const std::string other = spell(choices);
    RC_LOG() << one << '\n' << other;
    RC_ASSERT(key_of(problem_of(one)) == key_of(problem_of(other)));
  }));
}

TEST(KeyProperty, ProblemsThatDifferShareNeitherKeyNorPlan) {
  EXPECT_TRUE(rc::check([&] {
    const Choices choices = any_choices();
    const Problem one = problem_of(spell(choices));
    const Problem other = problem_of(spell(neighbour_of(choices)));
    RC_ASSERT(key_of(one) != key_of(other));

    ProblemCache<int> plans(8);
    plans.put(one, 1);
    RC_ASSERT(plans.find(other) == nullptr && !ProblemEqual()(one, other));
    RC_ASSERT(plans.find(problem_of(spell(choices))) != nullptr);
  }));
}

TEST(KeyProperty, EveryOptionThatConstrainsAPlanIsPartOfTheKey) {
  std::set<std::string> keys;
  const std::vector<std::string> options = {"",
                                            ",'allow_tf32':true",
                                            ",'deterministic':true",
                                            ",'workspace_limit':0",
                                            ",'workspace_limit':1",
                                            ",'family':'pad'",
                                            ",'sparse':'a'",
                                            ",'sparse':'b'",
                                            ",'split':[4,4]",
                                            ",'split':[2,6]",
                                            ",'c':[8,8]",
                                            ",'c':[8]",
                                            ",'bias':[8]",
                                            ",'scale_a':[8]",
                                            ",'scale_b':[8]",
                                            ",'out':{'order':'col32'}"};
  for (const std::string& option : options) keys.insert(key_of(problem_of("'op':'gemm','a':[8,8],'b':[8,8]" + option)));
  EXPECT_EQ(keys.size(), options.size());
}

TEST(KeyProperty, AMangledJobIsRefusedOrValidButNeverCrashes) {
  const auto device = cpu::open_device();
  const auto stream = device->make_stream();
  EXPECT_TRUE(rc::check([&] {
    std::string text = spell(any_choices());
    text[any(0, static_cast<int>(text.size()) - 1)] = *rc::gen::elementOf(std::string("0179-,[]'"));
    Problem problem;
    if (!error_of([&] { problem = problem_of(text); }).empty() || flops(problem) > 1e6) return;
    RC_ASSERT(search(*device, *stream, {problem}).evidence.back().rejected.empty());
  }));
}

}  // namespace
}  // namespace fkq::test
