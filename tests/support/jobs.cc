#include "tests/support/jobs.h"

#include <algorithm>
#include <cstdlib>

#include <gtest/gtest.h>

#include "kernels/base/error.h"
#include "kernels/base/json.h"
#include "kernels/runtime/built_plan.h"
#include "kernels/tune/check.h"

namespace fkq::test {

Job job_of(std::string text) {
  std::ranges::replace(text, '\'', '"');
  return parse_job(parse_json("{" + text + "}"));
}

Problem problem_of(const std::string& text) { return job_of(text).work.problem; }

std::string error_of(const std::function<void()>& action) try {
  action();
  return {};
} catch (const Error& error) {
  return error.what();
}

std::string rejection_of(const Device& device, Stream& stream, const Problem& problem, const Plan& plan) {
  const OperandSet operands(stream, problem, 0);
  const Check check(device, stream, problem, operands);
  return error_of([&] { static_cast<void>(check.require_right(BuiltPlan(device, stream, problem, plan))); });
}

std::vector<Plan> spread_of_plans(Stream& stream, const Route& route, std::size_t most) {
  const auto proposals = route.family->propose(stream, route.kernel_problem, most > 2 ? Tune::exhaustive : Tune::now);
  const std::size_t count = std::min(proposals.size(), route.plan.restatements.empty() ? most : 2);
  std::vector<Plan> plans;
  plans.reserve(count);
  for (std::size_t turn = 0; turn < count; ++turn) {
    plans.push_back(route.with(proposals[turn * proposals.size() / count]));
  }
  return plans;
}

std::set<std::string> expect_routes_right(Device& device, const Problem& problem, std::size_t most,
                                          const std::function<bool(const Route&)>& is_wanted) {
  const auto stream = device.make_stream();
  const OperandSet operands(*stream, problem, 0);
  const Check check(device, *stream, problem, operands);
  std::set<std::string> families;
  for (const Route& route : routes_for(device, problem)) {
    if (!is_wanted(route)) continue;
    for (const Plan& plan : spread_of_plans(*stream, route, most)) {
      try {
        static_cast<void>(check.require_right(BuiltPlan(device, *stream, problem, plan)));
        families.insert(plan.kernel.family);
        for (const Restating& restating : plan.restatements) families.insert(restating.family);
      } catch (const Error& error) {
        // A vendor's kernel may decline, or keep less than we promise. Ours may do neither. Only a kernel that was
        // told the wrong problem fails on small integers.
        const bool is_vendors = plan.kernel.family.starts_with("cu");
        const std::string_view reason = error.what();
        const bool is_imprecise =
            reason.find("wrong on") != reason.npos && reason.find("small integers") == reason.npos;
        EXPECT_TRUE(is_vendors && (error.code() == Code::unsupported || is_imprecise))
            << describe(plan) << ": " << error.what();
        if (error.code() == Code::device_fault) throw;
      }
    }
  }
  return families;
}

void expect_offered(Device& device, const std::vector<Offer>& offers) {
  for (const auto& [job, families] : offers) {
    const auto passed = expect_routes_right(device, problem_of(job), 2, [](const Route&) { return true; });
    for (const std::string& family : families) EXPECT_TRUE(passed.contains(family)) << family << " for " << job;
  }
}

TemporaryFolder::TemporaryFolder() {
  std::string name = std::filesystem::temp_directory_path() / "fkq-test-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) fail_with_errno(Code::bad_file, "cannot make " + name);
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace fkq::test
