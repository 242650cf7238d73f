// The commands for resident tensors and shared memory.
#include "daemon/service/commands.h"

namespace fkq {
namespace {

json::object form_as_json(const std::string& name, const TensorForm& form) {
  return {{"name", name},
          {"dtype", name_of(form.dtype)},
          {"shape", to_array(form.shape)},
          {"bytes", form.bytes()},
          {"uploaded", form.is_uploaded}};
}

const File& only_file(const Call& call, File::Seal seal) {
  const Files& files = call.request.files;
  if (files.size() != 1 || !files[0].is_sealed(seal)) {
    refuse("this command needs one descriptor: a memfd sealed against shrinking and growing{}",
           seal == File::Seal::contents ? " and writing" : "");
  }
  return files[0];
}

void upload(const Call& call, const std::string& name) {
  call.request.session.require_same_gpus();
  const auto form =
      shared_form({parse_name<DType>("dtype", call.text("dtype")), to_shape("shape", call.value("shape")), true});
  const File& file = only_file(call, File::Seal::contents);
  if (file.size() != form->bytes())
    refuse("shape {} needs {} bytes, but the memfd has {}", to_text(form->shape), form->bytes(), file.size());
  const std::string wanted = call.fields.text("device").value_or("auto");

  DeviceService& device =
      call.host().pool.place(wanted == "auto" ? std::nullopt : std::optional(DeviceName::parse(wanted)),
                             call.request.session.barred_devices, {}, form->bytes());
  if (device.is_draining()) fail(Code::denied, "{} is drained, so it takes no tensors", device.label());
  if (form->bytes() > device.context().capacity()) {
    fail(Code::out_of_memory, "the tensor takes {} bytes, but {} has {} in all", form->bytes(), device.label(),
         device.context().capacity());
  }
  auto backing = std::make_unique<const Backing>(file, call.host().claim_descriptors(call.uid(), 1));
  NamePtr written;
  const ValuePtr value = call.host().tensors.write(call.uid(), name, written, form, call.host().resident_limits());
  value->backing = std::move(backing);

  json::object answer = form_as_json(name, *form);
  answer["device"] = device.label();
  const auto place = std::make_shared<Claim>(call.host().borrow_descriptors(call.uid(), 1));
  const auto upload = make_local<InternalTicket>(Ticket::Kind::upload, call.uid(),
                                                 [answer, place, reply = call.request.reply](Ticket& ended) {
                                                   *place = {};
                                                   reply.send_unless(ended.failure, answer);
                                                 });
  upload->files = {file};
  upload->inputs[0] = value;
  upload->outputs = {value};
  device.submit(upload);
}

void put(const Call& call) {
  const std::string name = tensor_name(call.text("name"));
  try {
    upload(call, name);
  } catch (const Error&) {
    const Tensors::Names& names = call.host().tensors.names_of(call.uid());
    Session& session = call.request.session;
    if (names.contains(name)) session.refused_uploads[name] = names.at(name)->latest->copies.id();
    session.lines.clear();
    for (auto& [number, prepared] : session.prepared) prepared.reloads = call.host().reloads - 1;
    throw;
  }
}

void get(const Call& call) {
  const NamePtr name = call.host().tensors.find(call.uid(), tensor_name(call.text("name")));
  const bool takes_earlier = call.fields.flag("last_good") && name->good && name->latest->stage == Value::Stage::spoilt;
  const ValuePtr value = takes_earlier ? name->good : name->latest;
  if (value->stage == Value::Stage::spoilt && name->good) {
    fail(Code::lost_input, "@{} has no value: {}; --last-good gives the one before", name->text, *value->flaw);
  }
  json::object answer = form_as_json(name->text, *value->form);
  answer["fd"] = 0;
  // Each answer holds a descriptor.
  constexpr double kMostOpenFetches = 32;
  call.request.reply.weigh(1 / kMostOpenFetches);
  const auto fetch =
      make_local<InternalTicket>(Ticket::Kind::fetch, call.uid(), [answer, reply = call.request.reply](Ticket& ended) {
        if (ended.failure) return reply.fail(*ended.failure);
        try {
          reply.send(answer, ended.inputs[0]->backing->file());
        } catch (const Error& error) {
          reply.fail(Failure::of(error));
        }
      });
  fetch->inputs[0] = value;
  call.host().pool.place({}, {}, fetch->inputs).submit(fetch);
}

void describe_tensor(const Call& call) {
  const NamePtr name = call.host().tensors.find(call.uid(), tensor_name(call.text("name")));
  call.reply(form_as_json(name->text, *readable_value(*name)->form));
}

std::string_view state_of(const Value& value) {
  if (value.stage == Value::Stage::spoilt) return "failed";
  if (value.stage == Value::Stage::pending) return "pending";
  return value.is_lost() ? "lost" : "ready";
}

void list(const Call& call) {
  Tensors& tensors = call.host().tensors;
  json::array rows;
  for (const auto& [text, name] : tensors.names_of(call.uid())) {
    const Value& shown = name->latest->stage == Value::Stage::spoilt && name->good ? *name->good : *name->latest;
    json::object row = form_as_json(text, *shown.form);
    row["state"] = state_of(*name->latest);
    json::array& devices = row["devices"].emplace_array();
    for (const Scheduler* device : shown.copies.devices()) devices.emplace_back(device->label());
    rows.emplace_back(std::move(row));
  }
  call.reply({{"tensors", std::move(rows)},
              {"bytes", tensors.bytes_of(call.uid())},
              {"quota", call.host().resident_limits().bytes}});
}

void remove(const Call& call) {
  const std::string name = tensor_name(call.text("name"));
  call.host().tensors.remove(call.uid(), name);
  call.reply({{"name", name}});
}

void share(const Call& call) {
  const File& file = only_file(call, File::Seal::size);
  if (file.size() == 0) refuse("shared memory cannot be empty");
  Session& session = call.request.session;
  if (session.last_region == std::numeric_limits<int>::max())
    fail(Code::over_limit, "this connection has shared memory too often");
  const auto region = make_local<Region>();
  region->file = file;
  region->memory = call.service.jobs.memories().of(call.uid(), file);
  region->bytes = file.size();
  region->claims = {call.host().shared.claim(call.uid(), region->bytes, call.host().config.shared_bytes),
                    call.host().claim_descriptors(call.uid(), 1)};
  session.regions[++session.last_region] = region;
  call.reply({{"memory", session.last_region}});
}

void unshare(const Call& call) {
  Session& session = call.request.session;
  const std::int64_t number = call.number("memory");
  const auto found =
      number <= session.last_region ? session.regions.find(static_cast<int>(number)) : session.regions.end();
  if (found == session.regions.end()) fail(Code::not_found, "this connection has shared no memory {}", number);
  found->second->is_withdrawn = true;
  session.regions.erase(found);
  session.lines.clear();
  call.reply({{"memory", number}});
}

}  // namespace

std::vector<Command> tensor_commands() {
  return {{"tensor_put", {"name", "dtype", "shape", "device"}, put},
          {"tensor_get", {"name", "last_good"}, get},
          {"tensor_describe", {"name"}, describe_tensor},
          {"tensor_list", {}, list},
          {"tensor_remove", {"name"}, remove},
          {"share", {}, share},
          {"unshare", {"memory"}, unshare}};
}

}  // namespace fkq
