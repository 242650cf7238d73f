// A choice with all that belongs to it, as stores keep it and exports carry it. docs/tunings.md describes the format.
#pragma once

#include "kernels/base/json.h"
#include "kernels/plan/choice.h"

namespace fkq {

/// Each line of an export has it under the key "format", so exports can be joined and added to.
inline constexpr int kExportFormat = 1;

struct Record {
  Problem problem;
  /// A job line that reproduces the problem.
  std::string line;
  Environment environment;
  Tuning tuning;
  std::vector<Candidate> bans;
  /// How often the workload that was last tuned runs it.
  std::optional<double> calls;
};

/// All but the candidates and the bans.
json::object summary_of(const Record& record);
/// Without what holds only where it was made: compiled code, why the plan failed there, and the bans for faults.
Record for_other_hosts(Record record);
/// A line of an export: the record `for_other_hosts`.
json::object to_export(const Record& stored);
/// From either. Fails with `Code::bad_file`, saying what is wrong.
Record record_from_json(const json::value& value);

json::array to_json(const std::vector<Candidate>& candidates);
std::vector<Candidate> candidates_from_json(const json::value& value);

}  // namespace fkq
