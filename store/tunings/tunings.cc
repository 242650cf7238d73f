#include "store/tunings/tunings.h"

#include <algorithm>

#include "kernels/base/text.h"
#include "store/tunings/keys.h"

namespace fkq {
namespace {

using namespace tuning_keys;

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

void fold_out(const Candidate& ban, std::vector<Candidate>& evidence) {
  const auto tried = std::ranges::find(evidence, ban.plan, &Candidate::plan);
  if (tried == evidence.end() || tried->rejected != ban.rejected) return;
  if (tried->is_wrong) {
    tried->rejected = "it failed the check";
  } else {
    tried->rejected = tried->time_us ? "" : "it was under a ban, and has not been timed";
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

std::vector<Record> TuningStore::read_on_model(const Environment& environment, std::string_view key) const {
  std::vector<Record> records;
  scan_choices(key, {}, [&](const std::string& place, std::string_view text) {
    if (is_same_model(ChoiceText(text).environment(), environment))
      records.emplace_back(record_from_json(parse_json(text))).bans = candidates_at(kBans, place);
    return true;
  });
  return records;
}

std::vector<Record> TuningStore::related(const Environment& environment, const Problem& problem) const {
  const RangeEntry own = entry_of(problem, environment);
  std::vector<RangeEntry> entries;
  ranges_.for_each_in(own.position.range, [&](const RangeIndex::Item& item) {
    if (item.entry.is_tuned) entries.push_back(item.entry);
  });
  std::vector<Record> records;
  for (const std::string& key : related_keys(problem.op, own, entries))
    std::ranges::move(read_on_model(environment, key), std::back_inserter(records));
  return records;
}

void TuningStore::put(std::span<const Record> records) {
  KeyValues::Changes changes;
  std::vector<RangeIndex::Item> to_publish;
  // A pick by rule is cheaper to make again than to flush.
  bool is_precious = false;
  for (const Record& record : records) {
    const std::string place = place_of(record.environment, canonical_bytes(record.problem));
    json::object summary = summary_of(record);
    const auto earlier = records_.get(kChoice + place);
    if (earlier && !record.calls) {
      if (const auto calls = ChoiceText(*earlier).number("calls")) summary = with_calls(summary, *calls);
    }
    changes[kChoice + place] = to_text(summary);
    changes[kEvidence + place] = to_text(to_json(record.tuning.evidence));
    if (!record.bans.empty()) changes[kBans + place] = with_bans(place, record.bans);
    const Choice& choice = record.tuning.choice;
    const bool was_pinned = earlier && ChoiceText(*earlier).flag("pinned");
    is_precious = is_precious || choice.searched() || choice.is_pinned || was_pinned || !record.bans.empty();
    RangeIndex::Item item{place, entry_of(record)};
    changes[item.index_key()] = to_text(item.entry);
    if (earlier || is_precious || !choice.lender.empty() || records_.get(kBans + place))
      to_publish.push_back(std::move(item));
  }
  ranges_.write(changes, is_precious, to_publish);
}

std::vector<RangeIndex::Item> TuningStore::other_unsearched(const RangeEntry& own) const {
  std::vector<RangeIndex::Item> items;
  ranges_.for_each_in(own.position.range, [&](const RangeIndex::Item& item) {
    const RangeEntry& entry = item.entry;
    if (!entry.is_tuned && entry.environment == own.environment && entry.key != own.key) items.push_back(item);
  });
  return items;
}

std::vector<std::string> TuningStore::other_unsearched_problems(const Environment& environment,
                                                                const Problem& problem) const {
  std::vector<std::string> problems;
  for (const RangeIndex::Item& item : other_unsearched(entry_of(problem, environment)))
    problems.push_back(item.place.substr(2 * kHashLength));
  return problems;
}

bool TuningStore::has_room_for(const Environment& environment, const Problem& problem) const {
  return other_unsearched(entry_of(problem, environment)).size() < kMostUnsearchedInRange;
}

void TuningStore::trim_range(const Environment& environment, const Problem& problem) {
  const std::vector<RangeIndex::Item> others = other_unsearched(entry_of(problem, environment));
  if (others.size() < kMostUnsearchedInRange) return;
  std::vector<const RangeIndex::Item*> by_age(others.size());
  std::ranges::transform(others, by_age.begin(), [](const RangeIndex::Item& item) { return &item; });
  std::ranges::sort(by_age, {}, [](const RangeIndex::Item* item) { return item->entry.chosen_at; });
  const std::size_t excess = others.size() + 1 - kMostUnsearchedInRange;
  KeyValues::Changes changes;
  std::vector<RangeIndex::Item> removed;
  for (const RangeIndex::Item* item : by_age) {
    if (removed.size() == excess) break;
    if (records_.get(kBans + item->place)) continue;
    changes.insert({{kChoice + item->place, {}}, {kEvidence + item->place, {}}, {item->index_key(), {}}});
    removed.push_back(*item);
  }
  ranges_.write(changes, false, removed);
}

void TuningStore::add_calls(const Environment& environment, const std::map<std::string, double>& calls) {
  KeyValues::Changes changes;
  for (const auto& entry : calls) {
    scan_choices(entry.first, {}, [&](const std::string& place, std::string_view text) {
      const ChoiceText choice(text);
      const double sum = choice.number("calls").value_or(0) + entry.second;
      if (is_same_model(choice.environment(), environment))
        changes[kChoice + place] = to_text(with_calls(parse_json(text).as_object(), sum));
      return true;
    });
  }
  if (!changes.empty()) records_.write(changes, false);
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
  std::vector<RangeIndex::Item> removed;
  std::int64_t count = 0;
  scan_choices(key, {}, [&](const std::string& place, std::string_view text) {
    if (!mentions(describe(ChoiceText(text).environment()), environment)) return true;
    for (const char kind : {kChoice, kEvidence, kBans}) changes[kind + place] = std::nullopt;
    if (auto item = RangeIndex::item_of(place, text)) changes[removed.emplace_back(*std::move(item)).index_key()] = {};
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
  ranges_.write(changes, true, removed);
  return count;
}

std::vector<Candidate> TuningStore::bans(const Environment& environment, std::string_view problem_bytes) const {
  return candidates_at(kBans, place_of(environment, problem_bytes));
}

std::vector<Candidate> TuningStore::bans_elsewhere(const Environment& environment,
                                                   std::string_view problem_bytes) const {
  std::vector<Candidate> bans;
  records_.scan(kBans + key_of(problem_bytes), {}, [&](std::string_view key, std::string_view text) {
    const auto choice = records_.get(kChoice + std::string(key.substr(1)));
    if (!choice || key.substr(1 + 2 * kHashLength) != problem_bytes) return true;
    const Environment theirs = ChoiceText(*choice).environment();
    if (theirs != environment && is_same_model(theirs, environment))
      std::ranges::remove_copy_if(candidates_from_json(parse_json(text)), std::back_inserter(bans), is_for_fault);
    return true;
  });
  return bans;
}

std::string TuningStore::with_bans(const std::string& place, std::vector<Candidate> added) const {
  for (Candidate& earlier : candidates_at(kBans, place)) {
    if (std::ranges::count(added, earlier.plan, &Candidate::plan) == 0) added.push_back(std::move(earlier));
  }
  return to_text(to_json(added));
}

void TuningStore::ban(const Environment& environment, std::string_view problem_bytes, const Candidate& candidate) {
  const std::string place = place_of(environment, problem_bytes);
  std::vector<RangeIndex::Item> banned;
  if (auto item = RangeIndex::item_of(place, records_.get(kChoice + place).value_or("{}")))
    banned.push_back(*std::move(item));
  ranges_.write({{kBans + place, with_bans(place, {candidate})}}, true, banned);
}

std::int64_t TuningStore::unban(const Environment& environment, std::string_view key, std::string_view plan) {
  KeyValues::Changes changes;
  std::vector<RangeIndex::Item> changed;
  std::int64_t count = 0;
  scan_choices(key, {}, [&](const std::string& place, std::string_view text) {
    if (!is_same_model(ChoiceText(text).environment(), environment)) return true;
    std::vector<Candidate> evidence = candidates_at(kEvidence, place);
    std::vector<Candidate> kept;
    for (const Candidate& ban : candidates_at(kBans, place)) {
      if (plan.empty() || ban.plan == plan) {
        fold_out(ban, evidence);
        ++count;
      } else {
        kept.push_back(ban);
      }
    }
    changes[kEvidence + place] = to_text(to_json(evidence));
    changes[kBans + place] = kept.empty() ? std::nullopt : std::optional(to_text(to_json(kept)));
    if (auto item = RangeIndex::item_of(place, text)) changed.push_back(*std::move(item));
    return true;
  });
  if (count > 0) ranges_.write(changes, true, changed);
  return count;
}

std::map<std::string, std::string> TuningStore::waiting(const std::string& list) const {
  std::map<std::string, std::string> problems;
  records_.scan(kWaiting + list, {}, [&](std::string_view key, std::string_view text) {
    problems.emplace(key.substr(1 + list.size()), text);
    return true;
  });
  return problems;
}

void TuningStore::change_waiting(const std::string& list, const KeyValues::Changes& changes, bool is_precious) {
  const std::string prefix = kWaiting + list;
  KeyValues::Changes prefixed;
  for (const auto& [bytes, text] : changes) prefixed.emplace(prefix + bytes, text);
  records_.write(prefixed, is_precious);
}

json::object TuningStore::listed(const std::string& place, std::string_view text, const TuningQuery& query) const {
  json::object record = std::move(parse_json(text).as_object());
  record.at("plan").as_object().erase("compiled");
  if (query.is_in_use) {
    const Environment environment = ChoiceText(text).environment();
    const Choice choice = choice_from_json(record);
    record["in_use"] = query.is_in_use(environment, choice);
    if (query.is_lent && query.is_lent(environment, choice)) record["other_libraries"] = true;
  }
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

void TuningStore::prune(std::int64_t most, const std::stop_token& stop) {
  std::int64_t count = 0;
  scan_choices({}, {}, [&](const std::string& /*place*/, std::string_view /*text*/) { return ++count <= most; });
  if (count <= most) return;
  std::vector<std::pair<Worth, std::string>> by_worth;
  scan_choices({}, {}, [&](const std::string& place, std::string_view text) {
    if (const auto worth = worth_of(text); worth && !records_.get(kBans + place)) {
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
  ranges_.reconcile(stop);
}

}  // namespace fkq
