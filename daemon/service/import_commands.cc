// The command that merges other hosts' choices into the store.
#include "daemon/service/commands.h"
#include "daemon/service/usable.h"
#include "kernels/engine/outcome.h"
#include "kernels/problem/key.h"

namespace fkq {
namespace {

/// It runs on the event loop, so that no search's result can come between its reading and its writing.
constexpr std::size_t kMostImported = 200;

/// One command's records. It lives until the last check has ended.
class Import : public std::enable_shared_from_this<Import> {
 public:
  explicit Import(const Call& call)
      : pool_(call.host().pool), store_(call.host().state.tunings()), reply_(call.request.reply), usable_(pool_) {}

  void run(std::vector<Record> records) {
    for (Record& record : records) sort_in(for_other_hosts(std::move(record)));
    store_.put(taken_);
    pool_.refresh_choices();
    reply_.weigh(1);
    check_next();
  }

 private:
  /// It would displace a pin, or a searched choice that works here, so it must pass the check first.
  struct Replacement {
    Record record;
    std::size_t number = 0;
  };

  /// A choice that can be used here goes before one that has lapsed, unless only that one was tuned. Only a later pin
  /// replaces a pin, and a plan that is banned here replaces nothing.
  [[nodiscard]] bool should_replace(const Choice& present, const Record& offered) const {
    const Choice& choice = offered.tuning.choice;
    const auto forbids_it = [&](const Candidate& banned) { return forbids(banned, choice.plan); };
    if (std::ranges::any_of(store_.bans(offered.environment, canonical_bytes(offered.problem)), forbids_it))
      return false;
    if (present.is_pinned && !choice.outranks(present)) return false;
    const bool is_usable = usable_(offered.environment, choice);
    if (is_usable == usable_(offered.environment, present)) return choice.outranks(present);
    return is_usable && (choice.is_tuned() || !present.is_tuned());
  }

  [[nodiscard]] bool is_worth_defending(const Choice& present, const Environment& environment) const {
    return present.is_pinned || (present.is_checked && present.searched() && usable_(environment, present));
  }

  void sort_in(Record record) {
    Choice& choice = record.tuning.choice;
    choice.is_checked = false;
    const bool is_usable = usable_(record.environment, choice);
    const char* const why_unusable = usable_.has(record.environment) ? "lapsed" : "foreign";
    standings_.emplace_back(is_usable ? "usable" : why_unusable);
    const auto twin = std::ranges::find_if(taken_, [&](const Record& other) {
      return other.line == record.line && other.environment == record.environment;
    });
    const auto present =
        twin != taken_.end() ? twin->tuning.choice : store_.find(record.environment, canonical_bytes(record.problem));
    outcomes_.emplace_back("kept");
    if (!record.bans.empty()) banning_.push_back(record);
    if (present && !should_replace(*present, record)) return;
    if (present && is_usable && is_worth_defending(*present, record.environment))
      return replacements_.push_back({std::move(record), outcomes_.size() - 1});
    outcomes_.back() = present ? "replaced" : "added";
    (twin != taken_.end() ? *twin : taken_.emplace_back()) = std::move(record);
  }

  /// A record that has lost still brings its bans, except one of the plan that has won.
  void adopt_bans() const {
    for (const Record& record : banning_) {
      const std::string bytes = canonical_bytes(record.problem);
      const auto winner = store_.find(record.environment, bytes);
      for (const Candidate& ban : record.bans) {
        const bool is_new = std::ranges::count(store_.bans(record.environment, bytes), ban.plan, &Candidate::plan) == 0;
        if (is_new && winner && !forbids(ban, winner->plan)) store_.ban(record.environment, bytes, ban);
      }
    }
  }

  void check_next() try {
    while (!replacements_.empty()) {
      const Record& record = replacements_.front().record;
      for (DeviceService& device : pool_.devices()) {
        if (!device.takes_jobs() || device.context().choices->environment() != record.environment) continue;
        return device.try_plan(record.problem, record.tuning.choice.plan,
                               [self = shared_from_this()](const Searched& searched) {
                                 self->settle(searched);
                                 self->check_next();
                               });
      }
      settle({Failure{Code::denied, "its device takes no work now, and so cannot check it"}});
    }
    adopt_bans();
    reply_.send({{"outcomes", outcomes_}, {"standings", standings_}, {"refusals", refusals_}});
  } catch (const std::exception& error) {
    reply_.fail(Failure::of(error));
  }

  void settle(const Searched& searched) {
    Replacement replacement = std::move(replacements_.front());
    replacements_.pop_front();
    Record& record = replacement.record;
    try {
      if (const auto* failure = std::get_if<Failure>(&searched.outcome)) throw Error(failure->code, failure->message);
      const auto& checked = std::get<Tuning>(searched.outcome);
      if (const std::string why = why_hint_failed(checked); !why.empty()) throw Error(Code::wrong_result, why);
      mark_checked(record.tuning.choice, checked);
      const auto present = store_.find(record.environment, canonical_bytes(record.problem));
      if (present && !should_replace(*present, record)) return;
      store_.put(record);
      pool_.refresh_choices();
      outcomes_[replacement.number] = "replaced";
    } catch (const std::exception& error) {
      refusals_.emplace_back(fmt::format("{} does not replace the choice for {}: {}",
                                         describe(record.tuning.choice.plan), key_of(record.problem), error.what()));
    }
  }

  DevicePool& pool_;
  TuningStore& store_;
  Reply reply_;
  Usable usable_;
  std::vector<Record> taken_;
  std::vector<Record> banning_;
  std::list<Replacement> replacements_;
  json::array outcomes_;
  json::array standings_;
  json::array refusals_;
};

void import_records(const Call& call) {
  call.require_admin("import choices");
  const json::array* const lines = call.value("records").if_array();
  if (lines == nullptr || lines->size() > kMostImported) refuse("records must be a list of {} at most", kMostImported);
  std::vector<Record> records;
  std::ranges::transform(*lines, std::back_inserter(records), record_from_json);
  std::make_shared<Import>(call)->run(std::move(records));
}

}  // namespace

std::vector<Command> import_commands() { return {{"import", {"records"}, import_records}}; }

}  // namespace fkq
