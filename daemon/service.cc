#include "daemon/service.h"

#include <unistd.h>

#include "daemon/protocol/tensor_source.h"
#include "kernels/problem/key.h"

namespace fkq {
namespace {

constexpr std::int64_t kMostRows = 100'000;

bool is_owner(std::uint32_t uid) { return uid == 0 || uid == geteuid(); }

std::int64_t microseconds_since_1970() {
  return std::chrono::duration_cast<std::chrono::microseconds>(std::chrono::system_clock::now().time_since_epoch())
      .count();
}

/// A job that is refused still goes by its name, if it has a usable one.
std::string name_in(const json::value& job) {
  const auto* name = job.is_object() ? job.get_object().if_contains("name") : nullptr;
  return name != nullptr && name->is_string() && name->get_string().size() <= kLongestName
             ? std::string(name->get_string())
             : "";
}

}  // namespace

Service::Service(StateFolder& state, DevicePool& pool, std::filesystem::path socket, Callback on_stop)
    : state_(state), pool_(pool), socket_(std::move(socket)), on_stop_(std::move(on_stop)) {}

void Service::handle(const Request& request) {
  json::value value;
  std::optional<Failure> refusal;
  try {
    if (request.is_too_long)
      refuse("line {} is longer than {} bytes: put large tensors in files", request.line_number, kLongestLine);
    value = parse_json(request.line, request.line_number);
  } catch (const std::exception& error) {
    refusal = Failure::of(error);
  }
  try {
    if (value.is_object() && value.get_object().contains("command") && !value.get_object().contains("op")) {
      const Fields fields(value.get_object());
      const std::string command = fields.text("command").value_or("");
      if (command != "refused") {
        request.reply(answer(command, fields, request.uid));
        return;
      }
      refusal = Failure::of(Error(fields.name<Code>("code").value_or(Code::invalid_job),
                                  fields.text("message").value_or("").substr(0, 4096)));
    }
    submit(request, value, refusal);
  } catch (const std::exception& error) {
    request.reply({{"state", name_of(State::failed)}, {"error", to_json(Failure::of(error))}});
  }
}

void Service::submit(const Request& request, const json::value& job, const std::optional<Failure>& refusal) {
  const auto ticket = std::make_shared<Ticket>();
  Result& result = ticket->result;
  result.id = state_.history().next_id();
  result.name = name_in(job);
  ticket->uid = request.uid;
  ticket->files = request.files;
  ticket->is_abandoned = request.is_abandoned;
  ticket->on_finished = [this, reply = request.reply, submitted_at = microseconds_since_1970()](const Ticket& done) {
    ++finished_.at(static_cast<std::size_t>(done.result.state));
    state_.history().add(
        {done.result, done.bytes.empty() ? "" : describe(done.job.work.problem), done.uid, submitted_at});
    reply(to_json(done.result));
    under_way_.erase(done.result.id);
  };
  under_way_[result.id] = ticket;
  try {
    if (refusal) throw Error(refusal->code, refusal->message);
    ticket->job = parse_job(job);
    const Work& work = ticket->job.work;
    ticket->bytes = canonical_bytes(work.problem);
    result.name = ticket->job.name;
    result.key = key_of(ticket->bytes);
    result.shape = ticket->job.shape;
    result.dtype = work.problem.out.dtype;
    require_usable_files(work, ticket->files);
    pool_.place(ticket->job).submit(ticket);
  } catch (const std::exception& error) {
    ticket->finish(State::failed, Failure::of(error));
  }
}

void Service::cancel_all() {
  for (const auto& [id, ticket] : std::exchange(under_way_, {})) {
    ticket->finish(State::cancelled, Failure{Code::no_daemon, "the daemon stopped before this job was done"});
  }
}

json::object Service::answer(const std::string& command, const Fields& fields, std::uint32_t uid) {
  if (command == "hello") return {{"version", FKQ_VERSION}};
  if (command == "status") return status();
  if (command == "kernels") return kernels();
  if (command == "tunings") return tunings(fields);
  if (command == "history") {
    fields.allow_only({"command", "limit"});
    const std::int64_t limit = fields.integer("limit", 0, kMostRows).value_or(20);
    return {{"jobs", state_.history().latest(limit, is_owner(uid) ? std::nullopt : std::optional(uid))}};
  }
  if (command != "stop") refuse("unknown command \"{:.64}\"", command);
  if (!is_owner(uid)) fail(Code::denied, "only the daemon's own user can stop it");
  on_stop_();
  return {{"pid", getpid()}};
}

json::object Service::status() const {
  json::array devices;
  std::int64_t searches = 0;
  for (const DeviceService& device : pool_.devices()) {
    searches += number_at<std::int64_t>(devices.emplace_back(device.status()), "searches");
  }
  json::object jobs;
  for (const State state : {State::done, State::failed, State::cancelled})
    jobs[name_of(state)] = finished_.at(static_cast<std::size_t>(state));
  return {{"version", FKQ_VERSION},
          {"pid", getpid()},
          {"socket", socket_.string()},
          {"state_dir", state_.path().string()},
          {"uptime_s", std::chrono::duration_cast<std::chrono::seconds>(Clock::now() - started_).count()},
          {"jobs", jobs},
          {"searches", searches},
          {"devices", devices}};
}

json::object Service::kernels() const {
  json::array families;
  for (const DeviceService& device : pool_.devices()) {
    for (const auto& [name, version, summary] : device.book().families()) {
      families.emplace_back(json::object{{"device", device.name().text()},
                                         {"family", name},
                                         {"version", version},
                                         {"origin", "built-in"},
                                         {"summary", summary}});
    }
  }
  return {{"families", families}};
}

json::object Service::tunings(const Fields& fields) {
  fields.allow_only({"command", "key", "start", "limit", "evidence"});
  auto page = state_.tunings().list(fold_spelling(fields.text("key").value_or("")), fields.text("start").value_or(""),
                                    fields.integer("limit", 1, 1000).value_or(1000), fields.flag("evidence"));
  for (json::value& record : page.records) {
    const Choice choice = choice_from_json(record);
    record.get_object()["in_use"] = std::ranges::any_of(pool_.devices(), [&](const DeviceService& device) {
      return record.at("environment") == to_json(device.book().environment()) &&
             choice.is_current(device.book().families());
    });
  }
  return {{"tunings", std::move(page.records)}, {"next", page.next}};
}

}  // namespace fkq
