// A job, and the one parser that client, daemon and benchmarks share.
#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "kernels/problem/problem.h"

namespace boost::json {
class value;
}

namespace fkq {

/// Seeded random values, made where they are needed.
struct Generated {
  std::uint64_t seed = 0;
};

/// Values written out in the job, in memory order.
struct Literal {
  std::vector<double> values;
};

/// Bytes behind one of the descriptors that came with the job.
struct Passed {
  int descriptor = 0;
  std::int64_t offset = 0;
  DType dtype = DType::fp32;
};

using Source = std::variant<Generated, Literal, Passed>;

/// What a worker needs to run a job, apart from the plan.
struct Work {
  Problem problem;
  Scalars scalars;
  /// Meaningful for the roles that the problem has.
  std::array<Source, kRoleCount> sources{};
  /// For each output part, the descriptor that receives it. Empty if the result is dropped.
  std::vector<int> destinations;
  /// The factor that the job declared 2:4. Its values are checked even where k rules out sparse kernels.
  Sparse declared_sparse = Sparse::none;
};

inline constexpr std::size_t kLongestName = 1024;

struct Job {
  Work work;
  /// The output's shape as the user sees it, and that of each part as it lies in memory.
  Dims shape;
  std::vector<Dims> part_shapes;
  /// A job line for the same problem on generated tensors. It holds nothing private to the user.
  std::string line;
  Tune tune = Tune::automatic;
  std::string name;
  std::string device;
  std::int64_t priority = 0;
  double calls = 1;
};

/// Validates a job as it travels on the socket, with files already replaced by descriptors.
/// A refusal is `Code::invalid_job`, and names the key and the values that do not fit.
Job parse_job(const boost::json::value& value);

/// Every key that a job of `op` may have.
std::vector<std::string_view> job_keys(Op op);

}  // namespace fkq
