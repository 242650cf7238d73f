#include "daemon/service/jobs.h"

#include "daemon/protocol/tensor_source.h"

namespace fkq {
namespace {

constexpr std::size_t kLongestRememberedLine = 2048;
/// Rows that wait for the disk. Past this, clients wait too, or are refused if the disk is failing.
constexpr std::size_t kLongestBacklog = 50'000;

struct AwaitedTicket final : ListedTicket {
  Journal* journal = nullptr;
  bool wants_record = false;
  Claim place;
  Claim descriptors;

 private:
  void conclude() override {
    unlink();
    place = {};
    descriptors = {};
    journal->add(*this);
    if (wants_record && state == State::done) {
      reply.send(ResultRecord{.source = source, .batch_size = batch_size, .id = id, .device_us = device_us});
    } else {
      reply.send(to_json(result()));
    }
  }
};

/// A job that is refused still goes by its name, if it has a usable one.
std::string name_in(const json::value& job) {
  const auto* name = job.is_object() ? job.get_object().if_contains("name") : nullptr;
  return name != nullptr && name->is_string() && name->get_string().size() <= kLongestName ? std::string(name->get_string()) : "";
}

}  // namespace

RecipePtr Jobs::compile(const json::value& job, const Session& session) {
  const auto find_region = [&](int number) {
    const auto found = session.regions.find(number);
    if (found == session.regions.end()) fail(Code::not_found, "this connection has shared no memory {}", number);
    return found->second;
  };
  const auto find_name = [&](const std::string& name) { return host_.tensors.find(session.peer.uid, name); };
  return std::make_shared<const Recipe>(host_.config.govern(job), Recipe::Scope{find_name, find_region});
}

bool Jobs::is_congested() const {
  return host_.state.history().backlog() > kLongestBacklog && host_.state.history().trouble().empty();
}

std::int64_t Jobs::next_id() {
  History& history = host_.state.history();
  if (history.backlog() > kLongestBacklog) {
    if (const std::string why = history.trouble(); !why.empty()) fail(Code::store_fault, "no job can be recorded: {}", why);
  }
  return history.next_id();
}

void Jobs::submit(Request& request, const json::value& job) {
  RecipePtr recipe;
  std::int64_t id = 0;
  try {
    id = next_id();
    recipe = compile(job, request.session);
  } catch (const std::exception& error) {
    refuse(request, job, Failure::of(error), id);
    return;
  }
  if (request.files.empty() && request.line.size() <= kLongestRememberedLine) {
    request.session.lines.put(request.line, {request.line, recipe, host_.reloads});
  }
  submit(request, recipe, id);
}

void Jobs::submit(Request& request, Prepared& prepared) {
  std::int64_t id = 0;
  try {
    id = next_id();
    if (prepared.reloads != host_.reloads || !prepared.recipe->is_current()) {
      prepared.recipe = compile(parse_json(prepared.line), request.session);
      prepared.reloads = host_.reloads;
    }
  } catch (const std::exception& error) {
    refuse(request, parse_json(prepared.line), Failure::of(error), id);
    return;
  }
  submit(request, prepared.recipe, id);
}

void Jobs::submit(Request& request, const RecipePtr& recipe, std::int64_t id) {
  const std::uint32_t uid = request.session.peer.uid;
  const auto ticket = std::make_shared<AwaitedTicket>();
  ticket->id = id;
  ticket->uid = uid;
  ticket->submitted_at = request.arrived_at;
  ticket->priority = recipe->job.priority;
  ticket->recipe = recipe;
  ticket->reply = request.reply;
  ticket->journal = &host_.journal;
  ticket->wants_record = request.prepared.has_value();
  ticket->files = std::move(request.files);
  const Work& work = recipe->job.work;
  try {
    ticket->place = host_.claim_queue(uid, request.line.size());
    if (!ticket->files.empty()) ticket->descriptors = host_.claim_descriptors(uid, ticket->files.size());
    require_usable_files(work, ticket->files);
    for (int role = 0; role < kRoleCount; ++role) {
      if (const NamePtr& name = recipe->inputs[role].name) ticket->inputs[role] = name->latest;
    }
    DeviceService& device = host_.pool.place(recipe->device, ticket->inputs);
    for (const Recipe::Output& output : recipe->outputs) {
      const auto* resident = output.form ? &std::get<Resident>(work.destinations[ticket->outputs.size()]) : nullptr;
      ticket->outputs.push_back(resident != nullptr ? host_.tensors.write(uid, resident->name, output.name, output.form, host_.resident_limits()) : nullptr);
    }
    start(ticket, device);
  } catch (const std::exception& error) {
    std::vector<std::string> names;
    for (const Destination& destination : work.destinations) {
      if (const auto* resident = std::get_if<Resident>(&destination)) names.push_back(resident->name);
    }
    spoil_outputs(uid, names, id);
    ticket->finish(State::failed, Failure::of(error));
  }
}

void Jobs::start(const std::shared_ptr<ListedTicket>& ticket, DeviceService& device) {
  under_way_.push_back(*ticket);
  device.submit(ticket);
}

void Jobs::spoil_outputs(std::uint32_t uid, const std::vector<std::string>& names, std::int64_t id) {
  const std::string why = id != 0 ? fmt::format("its writer, job {}, failed", id) : "its writer failed";
  for (const std::string& name : names) host_.tensors.spoil(uid, name, why, host_.resident_limits());
}

void Jobs::refuse(const Request& request, const json::value& job, const Failure& failure) {
  try {
    refuse(request, job, failure, next_id());
  } catch (const Error& error) {
    refuse(request, job, Failure::of(error), 0);
  }
}

void Jobs::refuse(const Request& request, const json::value& job, const Failure& failure, std::int64_t id) {
  spoil_outputs(request.session.peer.uid, resident_names(job).outputs, id);
  if (id == 0) {
    request.reply.fail(failure);
    return;
  }
  const Result result{.id = id, .name = name_in(job), .failure = failure};
  host_.journal.add({result, "", request.session.peer.uid, request.arrived_at});
  request.reply.send(to_json(result));
}

void Jobs::cancel_if(const std::function<bool(const ListedTicket&)>& condition, const std::optional<Failure>& why) {
  std::vector<TicketPtr> chosen;
  for (ListedTicket& ticket : under_way_) {
    if (condition(ticket)) chosen.push_back(ticket.shared_from_this());
  }
  for (const TicketPtr& ticket : chosen) ticket->finish(State::cancelled, why);
}

}  // namespace fkq
