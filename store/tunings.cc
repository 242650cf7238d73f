#include "store/tunings.h"

#include <algorithm>

#include "kernels/problem/error.h"
#include "kernels/problem/key.h"

namespace fkq {
namespace {

constexpr char kChoice = 'c';
constexpr char kEvidence = 'e';
constexpr char kBans = 'b';
/// The key and the environment's hash.
constexpr std::size_t kPlaceLength = 32;

std::string record_key(char kind, const Environment& environment, std::string_view problem_bytes) {
  return (kind + key_of(problem_bytes) + key_of(describe(environment))).append(problem_bytes);
}

}  // namespace

std::optional<Choice> TuningStore::find(const Environment& environment, std::string_view problem_bytes) const {
  const auto text = records_.get(record_key(kChoice, environment, problem_bytes));
  if (!text) return std::nullopt;
  const json::value record = parse_json(*text);
  if (record.at("environment") != to_json(environment)) return std::nullopt;
  return choice_from_json(record);
}

void TuningStore::put(const Environment& environment, const Problem& problem, const std::string& job,
                      const Tuning& tuning) {
  const std::string bytes = canonical_bytes(problem);
  json::object record = {{"key", key_of(bytes)},
                         {"problem", describe(problem)},
                         {"job", parse_json(job)},
                         {"environment", to_json(environment)}};
  const json::value choice = to_json(tuning.choice);
  record.insert(choice.get_object().begin(), choice.get_object().end());
  json::array evidence;
  for (const Candidate& candidate : tuning.evidence) evidence.push_back(to_json(candidate));
  // A pick by rule is cheaper to make again than to flush.
  records_.write({{record_key(kChoice, environment, bytes), to_text(record)},
                  {record_key(kEvidence, environment, bytes), to_text(evidence)}},
                 tuning.choice.searched());
}

std::vector<Candidate> TuningStore::bans(const Environment& environment, std::string_view problem_bytes) const {
  const json::value records = parse_json(records_.get(record_key(kBans, environment, problem_bytes)).value_or("[]"));
  std::vector<Candidate> banned;
  for (const json::value& record : records.as_array()) {
    banned.push_back({.plan = string_at(record, "plan"), .rejected = string_at(record, "rejected")});
  }
  return banned;
}

void TuningStore::ban(const Environment& environment, std::string_view problem_bytes, const Candidate& candidate) {
  json::array records(1, to_json(candidate));
  for (const Candidate& earlier : bans(environment, problem_bytes)) {
    if (earlier.plan != candidate.plan) records.push_back(to_json(earlier));
  }
  records_.write({{record_key(kBans, environment, problem_bytes), to_text(records)}}, true);
}

TuningStore::Page TuningStore::list(std::string_view prefix, std::string_view start, std::size_t most,
                                    bool with_evidence) const {
  Page page;
  records_.scan(kChoice + std::string(prefix), kChoice + std::string(start),
                [&](std::string_view key, std::string_view text) {
                  const std::string place(key.substr(1));
                  if (page.records.size() == most) return page.next = place.substr(0, kPlaceLength), false;
                  json::object record = parse_json(text).as_object();
                  record.at("plan").as_object().erase("compiled");
                  if (with_evidence) record["candidates"] = parse_json(records_.get(kEvidence + place).value_or("[]"));
                  page.records.emplace_back(std::move(record));
                  return true;
                });
  return page;
}

void TuningStore::prune(std::int64_t most) {
  std::int64_t count = 0;
  records_.scan({&kChoice, 1}, {},
                [&](std::string_view /*key*/, std::string_view /*text*/) { return ++count <= most; });
  if (count <= most) return;
  std::vector<std::tuple<bool, std::int64_t, std::string>> by_worth;
  records_.scan({&kChoice, 1}, {}, [&](std::string_view key, std::string_view text) {
    const json::value record = parse_json(text);
    by_worth.emplace_back(record.at("searched").as_bool(), number_at<std::int64_t>(record, "chosen_at"), key.substr(1));
    return true;
  });
  std::ranges::sort(by_worth);
  by_worth.resize(std::max<std::int64_t>(std::ssize(by_worth) - most, 0));
  for (const auto& [searched, chosen_at, place] : by_worth)
    records_.write({{kChoice + place, {}}, {kEvidence + place, {}}}, false);
}

}  // namespace fkq
