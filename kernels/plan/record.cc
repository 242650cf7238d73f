#include "kernels/plan/record.h"

#include "kernels/base/error.h"
#include "kernels/job/job.h"
#include "kernels/problem/key.h"

namespace fkq {
namespace {

void require_record(const json::value& value) {
  const json::object* const object = value.if_object();
  const json::value* const format = object != nullptr ? object->if_contains("format") : nullptr;
  if (format != nullptr && *format != kExportFormat)
    fail(Code::bad_file, "it has format {}, but this fkq reads format {}", mention(*format), kExportFormat);
  for (const char* key : {"key", "job", "environment", "plan", "effort", "versions", "chosen_at"}) {
    if (object == nullptr || !object->contains(key)) fail(Code::bad_file, "it is no choice: it lacks the key {}", key);
  }
}

}  // namespace

json::array to_json(const std::vector<Candidate>& candidates) {
  json::array array;
  for (const Candidate& candidate : candidates) array.push_back(to_json(candidate));
  return array;
}

std::vector<Candidate> candidates_from_json(const json::value& value) {
  std::vector<Candidate> candidates;
  for (const json::value& candidate : value.as_array()) candidates.push_back(candidate_from_json(candidate));
  return candidates;
}

json::object summary_of(const Record& record) {
  json::object summary = {{"key", key_of(record.problem)},
                          {"problem", describe(record.problem)},
                          {"job", parse_json(record.line)},
                          {"environment", to_json(record.environment)}};
  if (record.calls) summary["calls"] = *record.calls;
  const json::value choice = to_json(record.tuning.choice);
  summary.insert(choice.get_object().begin(), choice.get_object().end());
  return summary;
}

Record for_other_hosts(Record record) {
  Choice& choice = record.tuning.choice;
  choice.plan.kernel.compiled.clear();
  choice.why_unused.clear();
  choice.is_rejected = false;
  std::erase_if(record.bans, is_for_fault);
  for (Candidate& candidate : record.tuning.evidence) {
    if (!is_for_fault(candidate)) continue;
    candidate.rejected.replace(0, kBannedForFault.size(), "where it was searched, ");
    choice.is_incomplete = choice.searched();
  }
  return record;
}

json::object to_export(const Record& stored) {
  const Record record = for_other_hosts(stored);
  json::object line = {{"format", kExportFormat}};
  for (const auto& item : summary_of(record)) {
    if (item.key() != "checked") line.emplace(item.key(), item.value());
  }
  line["candidates"] = to_json(record.tuning.evidence);
  if (!record.bans.empty()) line["bans"] = to_json(record.bans);
  return line;
}

Record record_from_json(const json::value& value) try {
  require_record(value);
  const json::object& object = value.get_object();
  Job job = parse_job(value.at("job"));
  Record record{std::move(job.work.problem),
                std::move(job.line),
                environment_from_json(value.at("environment")),
                {choice_from_json(value)}};
  if (const std::string key = key_of(record.problem); key != string_at(value, "key"))
    fail(Code::bad_file, "its key is {}, but that of its job is {}", mention(value.at("key")), key);
  if (const Choice& choice = record.tuning.choice;
      choice.searched() && std::min(choice.time_us, choice.default_us) <= 0)
    fail(Code::bad_file, "its times are {} and {}, but must be positive", choice.time_us, choice.default_us);
  if (const auto* candidates = object.if_contains("candidates"))
    record.tuning.evidence = candidates_from_json(*candidates);
  if (const auto* bans = object.if_contains("bans")) record.bans = candidates_from_json(*bans);
  if (object.contains("calls")) record.calls = number_at(value, "calls");
  if (record.calls.value_or(0) < 0) fail(Code::bad_file, "calls is {}, but cannot be negative", *record.calls);
  return record;
} catch (const Error& error) {
  throw Error(Code::bad_file, error.what());
} catch (const std::exception&) {
  fail(Code::bad_file, "it is no choice: a key is missing, or has a value of the wrong type");
}

}  // namespace fkq
