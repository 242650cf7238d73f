#include "store/tunings/tunings.h"

#include <algorithm>

#include "kernels/base/text.h"
#include "kernels/problem/key.h"

namespace fkq {
namespace {

constexpr char kChoice = 'c';
constexpr char kEvidence = 'e';
constexpr char kBans = 'b';
constexpr std::size_t kHashLength = 16;

/// What follows the letter in a record's key.
std::string place_of(const Environment& environment, std::string_view problem_bytes) {
  return (key_of(problem_bytes) + key_of(describe(environment))).append(problem_bytes);
}

/// A ban may be newer than the search, or of a candidate that the last search did not reach.
void fold_in(const std::vector<Candidate>& bans, std::vector<Candidate>& evidence) {
  for (const Candidate& ban : bans) {
    const auto tried = std::ranges::find(evidence, ban.plan, &Candidate::plan);
    if (tried == evidence.end()) {
      evidence.push_back(ban);
    } else if (tried->plugin == ban.plugin) {
      tried->rejected = ban.rejected;
    }
  }
}

bool is_pin_or_bans(std::string_view key, std::string_view text) {
  return key.starts_with(kBans) || (key.starts_with(kChoice) && ChoiceText(text).flag("pinned"));
}

/// Of a choice that is not pinned: whether it was searched, and when it was made. The least are pruned first.
using Worth = std::pair<bool, double>;

std::optional<Worth> worth_of(std::string_view text) {
  const ChoiceText choice(text);
  if (choice.flag("pinned")) return std::nullopt;
  return Worth(choice.flag("searched"), choice.number("chosen_at").value_or(0));
}

}  // namespace

TuningStore::TuningStore(const std::filesystem::path& folder, ReportDamage report)
    : records_(folder, kFormat, is_pin_or_bans, std::move(report)) {}

void TuningStore::scan_choices(std::string_view prefix, std::string_view start, const Visit& visit) const {
  std::string place;
  records_.scan(kChoice + std::string(prefix), kChoice + std::string(start),
                [&](std::string_view key, std::string_view text) { return visit(place = key.substr(1), text); });
}

std::vector<Candidate> TuningStore::candidates_at(char kind, const std::string& place) const {
  return candidates_from_json(parse_json(records_.get(kind + place).value_or("[]")));
}

std::optional<Choice> TuningStore::find(const Environment& environment, std::string_view problem_bytes) const {
  const auto text = records_.get(kChoice + place_of(environment, problem_bytes));
  if (!text) return std::nullopt;
  const json::value record = parse_json(*text);
  if (record.at("environment") != to_json(environment)) return std::nullopt;
  return choice_from_json(record);
}

std::optional<Record> TuningStore::read(const Environment& environment, std::string_view key) const {
  std::optional<Record> record;
  scan_choices(std::string(key) + key_of(describe(environment)), {},
               [&](const std::string& place, std::string_view text) {
                 record = record_from_json(parse_json(text));
                 record->tuning.evidence = candidates_at(kEvidence, place);
                 record->bans = candidates_at(kBans, place);
                 fold_in(record->bans, record->tuning.evidence);
                 return false;
               });
  return record;
}

void TuningStore::put(std::span<const Record> records) {
  KeyValues::Changes changes;
  // A pick by rule is cheaper to make again than to flush.
  bool is_precious = false;
  for (const Record& record : records) {
    const std::string place = place_of(record.environment, canonical_bytes(record.problem));
    json::object summary = summary_of(record);
    if (const auto earlier = record.calls ? std::nullopt : records_.get(kChoice + place)) {
      if (const auto calls = ChoiceText(*earlier).number("calls")) summary = with_calls(summary, *calls);
    }
    changes[kChoice + place] = to_text(summary);
    changes[kEvidence + place] = to_text(to_json(record.tuning.evidence));
    if (!record.bans.empty()) changes[kBans + place] = with_bans(place, record.bans);
    const Choice& choice = record.tuning.choice;
    is_precious = is_precious || choice.searched() || choice.is_pinned || !record.bans.empty();
  }
  records_.write(changes, is_precious);
}

void TuningStore::weigh(const std::map<std::string, double>& calls) {
  KeyValues::Changes changes;
  for (const auto& entry : calls) {
    scan_choices(entry.first, {}, [&](const std::string& place, std::string_view text) {
      changes[kChoice + place] = to_text(with_calls(parse_json(text).as_object(), entry.second));
      return true;
    });
  }
  records_.write(changes, false);
}

std::int64_t TuningStore::forget(std::string_view key, std::string_view environment) {
  KeyValues::Changes changes;
  std::int64_t count = 0;
  scan_choices(key, {}, [&](const std::string& place, std::string_view text) {
    if (!mentions(describe(ChoiceText(text).environment()), environment)) return true;
    for (const char kind : {kChoice, kEvidence, kBans}) changes[kind + place] = std::nullopt;
    ++count;
    return true;
  });
  // A problem whose every plan crashed has bans and no choice.
  if (environment.empty()) {
    records_.scan(kBans + std::string(key), {}, [&](std::string_view found, std::string_view /*text*/) {
      changes[std::string(found)] = std::nullopt;
      return true;
    });
  }
  records_.write(changes, true);
  return count;
}

std::vector<Candidate> TuningStore::bans(const Environment& environment, std::string_view problem_bytes) const {
  return candidates_at(kBans, place_of(environment, problem_bytes));
}

std::string TuningStore::with_bans(const std::string& place, std::vector<Candidate> added) const {
  for (Candidate& earlier : candidates_at(kBans, place)) {
    if (std::ranges::count(added, earlier.plan, &Candidate::plan) == 0) added.push_back(std::move(earlier));
  }
  return to_text(to_json(added));
}

void TuningStore::ban(const Environment& environment, std::string_view problem_bytes, const Candidate& candidate) {
  const std::string place = place_of(environment, problem_bytes);
  records_.write({{kBans + place, with_bans(place, {candidate})}}, true);
}

json::object TuningStore::listed(const std::string& place, std::string_view text, const TuningQuery& query) const {
  json::object record = std::move(parse_json(text).as_object());
  record.at("plan").as_object().erase("compiled");
  if (query.is_in_use) record["in_use"] = query.is_in_use(ChoiceText(text).environment(), choice_from_json(record));
  if (!query.with_evidence) return record;
  std::vector<Candidate> evidence = candidates_at(kEvidence, place);
  const std::vector<Candidate> bans = candidates_at(kBans, place);
  fold_in(bans, evidence);
  record["candidates"] = to_json(evidence);
  if (!bans.empty()) record["bans"] = to_json(bans);
  return record;
}

TuningStore::Page TuningStore::list(const TuningQuery& query) const {
  if (query.sort) return list_sorted(query);
  Page page;
  ChoiceFilter matches(query);
  scan_choices(query.key, query.start, [&](const std::string& place, std::string_view text) {
    if (!matches(ChoiceText(text))) return true;
    if (page.records.size() == query.most) {
      page.next = place.substr(0, 2 * kHashLength);
      return false;
    }
    page.records.emplace_back(listed(place, text, query));
    return true;
  });
  return page;
}

TuningStore::Page TuningStore::list_sorted(const TuningQuery& query) const {
  std::vector<std::pair<SortKey, std::string>> rows;
  ChoiceFilter matches(query);
  scan_choices(query.key, {}, [&](const std::string& place, std::string_view text) {
    if (const ChoiceText choice(text); matches(choice)) rows.emplace_back(sort_key(choice, *query.sort), place);
    return true;
  });
  const std::size_t first = std::min(parse_number<std::size_t>(query.start).value_or(0), rows.size());
  const std::size_t end = std::min(first + query.most, rows.size());
  std::partial_sort(rows.begin(), rows.begin() + static_cast<std::ptrdiff_t>(end), rows.end(),
                    [&](const auto& one, const auto& other) { return query.is_reversed ? other < one : one < other; });
  Page page{.next = end < rows.size() ? std::to_string(end) : "", .count = rows.size()};
  for (const auto& row : std::span(rows).subspan(first, end - first)) {
    if (const auto text = records_.get(kChoice + row.second))
      page.records.emplace_back(listed(row.second, *text, query));
  }
  return page;
}

std::vector<std::pair<Environment, std::int64_t>> TuningStore::environments() const {
  std::vector<std::pair<Environment, std::int64_t>> counts;
  std::map<std::string, std::size_t> by_hash;
  scan_choices({}, {}, [&](const std::string& place, std::string_view text) {
    const auto [known, is_new] = by_hash.try_emplace(place.substr(kHashLength, kHashLength), counts.size());
    if (is_new) counts.emplace_back(ChoiceText(text).environment(), 0);
    ++counts[known->second].second;
    return true;
  });
  return counts;
}

void TuningStore::prune(std::int64_t most) {
  std::int64_t count = 0;
  scan_choices({}, {}, [&](const std::string& /*place*/, std::string_view /*text*/) { return ++count <= most; });
  if (count <= most) return;
  std::vector<std::pair<Worth, std::string>> by_worth;
  scan_choices({}, {}, [&](const std::string& place, std::string_view text) {
    if (const auto worth = worth_of(text)) {
      by_worth.emplace_back(*worth, place);
    } else {
      --most;
    }
    return true;
  });
  std::ranges::sort(by_worth);
  by_worth.resize(std::clamp<std::int64_t>(std::ssize(by_worth) - most, 0, std::ssize(by_worth)));
  for (const auto& doomed : by_worth) {
    // It may have been pinned or searched since the scan.
    const auto is_unchanged = [&](std::string_view text) { return worth_of(text) == doomed.first; };
    const std::string& place = doomed.second;
    records_.write_if(kChoice + place, is_unchanged, {{kChoice + place, {}}, {kEvidence + place, {}}});
  }
}

}  // namespace fkq
