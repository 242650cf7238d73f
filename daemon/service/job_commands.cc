// The commands that prepare, detach, list and cancel jobs.
#include "daemon/protocol/tensor_source.h"
#include "daemon/service/commands.h"
#include "store/history/query.h"

namespace fkq {
namespace {

constexpr std::int64_t kMostRows = 100'000;
constexpr std::size_t kLongestMessage = 4096;

void refused(const Call& call) {
  const Error error(call.fields.name<Code>("code").value_or(Code::invalid_job),
                    call.fields.text("message").value_or("").substr(0, kLongestMessage));
  call.service.jobs.refuse(call.request, call.fields.all(), Failure::of(error));
}

void prepare(const Call& call) {
  Session& session = call.request.session;
  const BoundJob bound = call.service.jobs.compile(call.value("job"), session);
  const RecipePtr& recipe = bound.recipe;
  require_usable_files(recipe->job.work, {});
  call.host().pool.place(recipe->device, session.barred_devices);
  if (session.last_prepared == std::numeric_limits<std::uint32_t>::max())
    fail(Code::over_limit, "this connection has prepared too many jobs");
  Prepared prepared{bound, call.host().reloads, to_text(call.value("job")),
                    call.host().claim_queue(call.uid(), call.request.line.size())};
  session.prepared.emplace(++session.last_prepared, std::move(prepared));
  call.reply({{"prepared", session.last_prepared},
              {"key", recipe->key},
              {"shape", to_array(recipe->job.shape)},
              {"dtype", name_of(recipe->problem().out.dtype)}});
}

void unprepare(const Call& call) {
  const std::int64_t number = call.number("prepared");
  Session& session = call.request.session;
  if (number > session.last_prepared || session.prepared.erase(number) == 0)
    fail(Code::not_found, "this connection has no prepared job {}", number);
  call.reply({{"prepared", number}});
}

void detach(const Call& call) {
  const json::value& job = call.value("job");
  const json::value* const note = call.fields.find("note");
  try {
    call.service.detached.submit(call.request, job, note != nullptr ? *note : json::value());
  } catch (const std::exception& error) {
    // It could never have written a resident tensor, so it spoils none.
    call.service.jobs.refuse(call.request, json::object{{"name", member_or_null(job, "name")}}, Failure::of(error));
  }
}

void wait(const Call& call) { call.service.detached.wait(call.uid(), call.number("id"), call.request.reply); }

void discard(const Call& call) {
  call.service.detached.discard(call.uid(), call.number("id"));
  call.reply({{"id", call.number("id")}});
}

json::object describe_kept(const Spool& spool, const Spool::Label& label) try {
  auto [file, description] = spool.open(label, Spool::Kind::result);
  json::object row = description.at("result").as_object();
  row.insert({{"problem", description["problem"]}, {"bytes", file.size()}, {"note", description["note"]}});
  return row;
} catch (const std::exception& error) {
  return {{"id", label.id}, {"state", name_of(State::failed)}, {"error", to_json(Failure::of(error))}};
}

void results(const Call& call) {
  constexpr std::size_t kPageRows = 500;
  const DetachedStore& store = call.service.detached.store();
  const std::int64_t after_id = call.fields.find("after_id") != nullptr ? call.number("after_id") : 0;
  call.reply_when_done([spool = store.spool(), labels = store.results(call.uid(), after_id, kPageRows)] {
    json::array rows;
    for (const Spool::Label& label : labels) rows.emplace_back(describe_kept(spool, label));
    return json::object{{"results", std::move(rows)}};
  });
}

void cancel(const Call& call) {
  const std::int64_t id = call.number("id");
  auto& under_way = call.service.jobs.under_way();
  const auto found = std::ranges::find_if(
      under_way, [&](const Ticket& ticket) { return ticket.id == id && ticket.uid == call.uid(); });
  if (found != under_way.end()) {
    if (found->is_running) refuse("job {} is running already, and a launch cannot be taken back", id);
    const TicketPtr ticket = &*found;
    ticket->finish(State::cancelled);
    if (!ticket->is_detached) return call.reply({{"id", id}, {"state", name_of(State::cancelled)}});
  } else if (!call.service.detached.cancel(call.uid(), id)) {
    fail(Code::not_found, "you have no job {} that is waiting", id);
  }
  // A detached job is cancelled only once its result on disk says so.
  call.service.detached.wait(call.uid(), id, call.request.reply);
}

std::string_view what_it_awaits(const Ticket& ticket) {
  if (ticket.is_queued) return "its turn";
  if (ticket.waited_for_memory.count() > 0) return "memory";
  if (!static_cast<const DeviceService*>(ticket.device)->takes_jobs()) return "its device";
  return ticket.program ? "an input" : "a plan";
}

void queue(const Call& call) {
  const std::int64_t limit = call.fields.integer("limit", 0, kMostRows).value_or(1000);
  const bool sees_all = call.is_admin();
  json::array rows;
  std::int64_t count = 0;
  const auto has_room = [&](std::uint32_t uid) { return (sees_all || uid == call.uid()) && count++ < limit; };
  const auto add = [&](const HistoryRow& row) -> json::object& {
    json::object object = to_json(row.result);
    object.insert({{"uid", row.uid}, {"problem", row.problem}, {"waited_us", row.submitted_at.age().count()}});
    return rows.emplace_back(std::move(object)).get_object();
  };
  for (const ListedTicket& ticket : call.service.jobs.under_way()) {
    if (!has_room(ticket.uid)) continue;
    json::object& row = add(ticket.row());
    row["priority"] = ticket.priority;
    row["detached"] = ticket.is_detached;
    row[ticket.is_running ? "state" : "awaits"] = ticket.is_running ? name_of(State::running) : what_it_awaits(ticket);
  }
  call.service.detached.list_waiting([&](const HistoryRow& row, std::string_view awaited) {
    if (has_room(row.uid)) add(row).insert({{"detached", true}, {"awaits", awaited}});
  });
  call.reply({{"jobs", std::move(rows)}, {"count", count}});
}

void history(const Call& call) {
  constexpr std::int64_t kLargest = std::numeric_limits<std::int64_t>::max();
  const Fields& fields = call.fields;
  HistoryQuery query{.since_us = fields.integer("since_us", -kLargest, kLargest),
                     .until_us = fields.integer("until_us", -kLargest, kLargest),
                     .name = fields.text("name"),
                     .before_id = fields.integer("before_id", 0, kLargest),
                     .most = fields.integer("limit", 0, kMostRows).value_or(20)};
  if (!call.is_admin()) query.uid = call.uid();
  if (const auto state = fields.name<State>("state")) query.state = name_of(*state);
  if (const auto key = fields.text("key")) query.key = fold_spelling(*key);
  const auto by = fields.text("by");
  if (by && by != "problem" && by != "user") refuse("by is \"{:.64}\", but must be problem or user", *by);
  const auto from_id = fields.integer("from_id", 0, kLargest);
  const std::int64_t last = fields.integer("last", 0, kLargest).value_or(query.most);
  call.host().journal.flush();
  call.reply_when_done([&history = call.host().state.history(), query, by, from_id, last] {
    json::object answer;
    try {
      if (history.backlog() > 0) history.commit_waiting();
    } catch (const Error& error) {
      answer["warning"] = fmt::format("the latest jobs are left out, until they can be written: {}", error.what());
    }
    history.read([&](Sqlite& database) {
      if (by) {
        answer["sums"] = sum_jobs(database, query, by == "user" ? SumBy::user : SumBy::problem);
      } else {
        answer["jobs"] = jobs_from(database, query, from_id ? *from_id : start_of_last_jobs(database, query, last));
        answer["end_id"] = end_of_jobs(database);
      }
    });
    return answer;
  });
}

}  // namespace

std::vector<Command> job_commands() {
  return {{"refused", {}, refused},
          {"prepare", {"job"}, prepare},
          {"unprepare", {"prepared"}, unprepare},
          {"detach", {"job", "note"}, detach},
          {"wait", {"id"}, wait},
          {"discard", {"id"}, discard},
          {"results", {"after_id"}, results},
          {"cancel", {"id"}, cancel},
          {"queue", {"limit"}, queue},
          {"history",
           {"limit", "since_us", "until_us", "state", "key", "name", "before_id", "from_id", "last", "by"},
           history}};
}

}  // namespace fkq
