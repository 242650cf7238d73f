#include "cli/sdk/c/chooser.h"

#include <algorithm>
#include <array>

#include "kernels/engine/outcome.h"
#include "kernels/problem/key.h"
#include "kernels/tune/search.h"

namespace fkq {
namespace {

/// The families that call no vendor's library, so that a check under other libraries holds for them.
constexpr auto kOwnKernels =
    std::to_array<std::string_view>({"mma", "halo", "tma", "experts", "depthwise", "banded", "shallow", "thin", "tiny",
                                     "skinny", "wgrad", "sliding", "diagonal", "stem", kDirectFamily});

/// What the records that bear on one problem come to on one device.
struct Selection {
  Selection(const Problem& problem, std::span<const Record> records, const Device& device);

  /// The choices of the first rank that has any.
  [[nodiscard]] std::vector<ChoicePtr> best() const {
    const auto* const rank = std::ranges::find_if(ranks, [](const auto& choices) { return !choices.empty(); });
    return rank != ranks.end() ? *rank : std::vector<ChoicePtr>();
  }

  /// Pins, searches with this process's libraries, and searches with others.
  std::array<std::vector<ChoicePtr>, 3> ranks;
  std::vector<Candidate> bans;
  /// From other sizes.
  Loans loans;
  /// About a choice that is of no use here.
  std::string objection;
  bool has_lapsed = false;

 private:
  [[nodiscard]] std::string objection_to(const Record& record, const Device& device) const;
};

std::string Selection::objection_to(const Record& record, const Device& device) const {
  const Choice& choice = record.tuning.choice;
  if (!is_same_model(record.environment, device.environment())) {
    return fmt::format("it is for {}, but this process has {}", describe(record.environment),
                       describe(device.environment()));
  }
  if (choice.is_rejected) return "it failed the check: " + choice.why_unused;
  if (!choice.is_current(device.registry().families())) {
    const std::string& plugin = choice.plan.kernel.plugin;
    return plugin.empty() ? "it needs another version of fkq" : "it needs the plugin " + plugin;
  }
  return is_forbidden(bans, choice.plan) ? describe(choice.plan) + " is banned" : "";
}

Selection::Selection(const Problem& problem, std::span<const Record> records, const Device& device)
    : bans(bans_for(problem, device.environment(), records)),
      loans(loans_for(problem, device.environment(), device.registry().families(), records)) {
  const std::vector<FamilyInfo>& families = device.registry().families();
  std::erase_if(loans.offers, [](const Loan& loan) { return loan.source != Origin::borrowed; });
  for (const Record& record : records) {
    Choice choice = record.tuning.choice;
    if (record.problem != problem || !choice.is_tuned() || !choice.may_serve(problem)) continue;
    const bool has_our_libraries = record.environment == device.environment();
    if (const std::string why = objection_to(record, device); !why.empty()) {
      objection = fmt::format("the choice for {} is not used: {}", key_of(problem), why);
      if (has_our_libraries && !choice.is_rejected && !choice.is_current(families)) has_lapsed = true;
      continue;
    }
    // Each is checked here, whichever check it has passed before, and compiled code is taken from no file.
    choice.is_checked = false;
    choice.plan.kernel.compiled.clear();
    choice.is_outdated = choice.is_incomplete || choice.has_missed_a_plugin(problem, families);
    const std::size_t rank_of_search = has_our_libraries ? 1 : 2;
    ranks.at(choice.is_pinned ? 0 : rank_of_search).push_back(std::make_shared<const Choice>(std::move(choice)));
  }
}

/// `given` stands in for every other choice, and may be that of the problem's plain twin.
std::vector<Record> with_only(Record given, const Problem& problem, std::vector<Record> records) {
  for (Record& record : records) record.tuning.choice = {};
  given.problem = problem;
  records.push_back(std::move(given));
  return records;
}

Attempt attempt_for(const Job& job, const Selection& stored, Choices* twins, const Device& device) {
  const Problem& problem = job.work.problem;
  const auto known = [&](const Problem& wanted) {
    if (twins == nullptr || wanted == problem) return stored.best();
    return Selection(wanted, twins->find(wanted, device.environment()).records, device).best();
  };
  Attempt attempt = next_attempt(problem, effort_for(job), known, stored.loans);
  attempt.request.banned = stored.bans;
  return attempt;
}

bool holds_here(const Record& checked, const Device& device) {
  const Choice& choice = checked.tuning.choice;
  if (choice.needs_check() || !choice.is_current(device.registry().families())) return false;
  if (!is_same_model(checked.environment, device.environment())) return false;
  return checked.environment == device.environment() || std::ranges::count(kOwnKernels, choice.plan.kernel.family) > 0;
}

}  // namespace

Chosen choose(Choices& choices, const Device& device, Stream& stream, const Job& job,
              const std::optional<Record>& given) {
  const Problem& problem = job.work.problem;
  const Choices::Found found = choices.find(problem, device.environment());
  Selection stored(problem, given ? with_only(*given, problem, found.records) : found.records, device);
  const Tune effort = effort_for(job);
  Chosen chosen;
  if (!found.trouble.empty()) chosen.notes.push_back(found.trouble);
  if (stored.best().empty() && effort == Tune::off && !stored.objection.empty())
    chosen.notes.push_back(stored.objection);

  Tuning answer;
  // If a plan fails the check, the answer is the rule's pick. That will do once nothing else is left.
  do {
    const Attempt attempt = attempt_for(job, stored, given ? nullptr : &choices, device);
    answer = search(device, stream, attempt.request);
    note_loans(attempt, answer);
    if (!attempt.unchecked) break;
    const std::string why = why_hint_failed(answer);
    if (why.empty()) {
      chosen.choice = *attempt.unchecked;
      mark_checked(chosen.choice, answer);
      chosen.source = origin_of(chosen.choice, false);
      return chosen;
    }
    const Plan& failed = attempt.unchecked->plan;
    for (std::vector<ChoicePtr>& rank : stored.ranks)
      std::erase_if(rank, [&](const ChoicePtr& choice) { return is_same_kernel(choice->plan, failed); });
    chosen.notes.push_back(fmt::format("{} is not used: {}", describe(failed), why));
  } while (!stored.best().empty() || !stored.loans.offers.empty() || effort != Tune::off);

  chosen.choice = answer.choice;
  chosen.source = origin_of(chosen.choice, true);
  if (!chosen.choice.searched()) return chosen;
  // A daemon that has a plugin which this process lacks knows better.
  const std::string trouble = answer.is_temporary
                                  ? "the choice is not stored: the device was short of memory"
                                  : choices.keep({problem, job.line, device.environment(), answer}, !stored.has_lapsed);
  if (!trouble.empty()) chosen.notes.push_back(trouble);
  return chosen;
}

std::optional<Chosen> find_checked(Choices& choices, const Device& device, const Job& job) {
  const Problem& problem = job.work.problem;
  const Choices::Found found = choices.find(problem, device.environment());
  if (found.from_daemon.empty()) return std::nullopt;
  const Attempt attempt = attempt_for(job, Selection(problem, found.records, device), &choices, device);
  const std::vector<Loan>& offers = attempt.loans.offers;
  if (!attempt.unchecked && (attempt.request.hint || offers.empty())) return std::nullopt;

  const auto is_wanted = [&](const Plan& plan) {
    if (attempt.unchecked) return is_same_kernel(plan, attempt.unchecked->plan);
    return offers.front().gives(plan) && !is_forbidden(attempt.request.banned, plan);
  };
  const auto checked = std::ranges::find_if(found.from_daemon, [&](const Record& record) {
    return is_wanted(record.tuning.choice.plan) && holds_here(record, device);
  });
  if (checked == found.from_daemon.end()) return std::nullopt;
  Choice choice = attempt.unchecked ? *attempt.unchecked : checked->tuning.choice;
  mark_checked(choice, checked->tuning);
  const Origin source = attempt.unchecked ? origin_of(choice, false) : Origin::borrowed;
  return Chosen{std::move(choice), source};
}

}  // namespace fkq
