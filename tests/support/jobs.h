// Jobs for tests, and a way to put every plan for one through the check.
#pragma once

#include <filesystem>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "kernels/job/job.h"
#include "kernels/tune/routes.h"

namespace fkq::test {

/// `text` is a job without its braces, with ' for ".
Job job_of(std::string text);
Problem problem_of(const std::string& text);

/// Small jobs with ragged edges, which between them reach every family and every path through our kernels.
const std::vector<std::string>& ragged_jobs();

/// Empty if the plan passes the check.
std::string rejection_of(const Device& device, Stream& stream, const Problem& problem, const Plan& plan);

/// An even spread of up to `most` of the route's kernels. A route with restatements needs only two.
std::vector<Plan> spread_of_plans(Stream& stream, const Route& route, std::size_t most);

/// Checks up to `most` kernels on each route that `is_wanted`, and fails the test for each that is wrong.
/// Returns the families that took part in a plan that passed.
std::set<std::string> expect_routes_right(Device& device, const Problem& problem, std::size_t most,
                                          const std::function<bool(const Route&)>& is_wanted);

/// A job, and families of which each must take part in a plan for it that passes the check.
using Offer = std::pair<std::string, std::set<std::string>>;
void expect_offered(Device& device, const std::vector<Offer>& offers);

/// The message of the `Error` that `action` throws. Empty if it throws none.
std::string error_of(const std::function<void()>& action);

class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  std::filesystem::path operator/(const char* name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

}  // namespace fkq::test
