#include <deque>

#include "cli/sdk/client/client.h"
#include "fkq/client.h"
#include "kernels/base/fields.h"

namespace fkq::client {
namespace {

/// Turns any exception into the library's own.
template <class Action>
auto guarded(const Action& action) try {
  return action();
} catch (const std::exception& exception) {
  const fkq::Error error = as_error(exception);
  throw Error(std::string(name_of(error.code())), error.what());
}

json::object as_object(const std::string& text) {
  json::value value = parse_json(text);
  if (!value.is_object()) refuse("a job or a command must be an object, but this is {}", mention(value));
  return std::move(value.get_object());
}

const char* source_name(Origin source) { return name_of(source).data(); }

Result result_of(const std::variant<ResultRecord, Client::Answer>& reply) {
  if (const auto* record = std::get_if<ResultRecord>(&reply)) {
    return {record->id, Result::State::done, source_name(record->source), record->device_us, record->batch_size};
  }
  const fkq::Result full = result_from_json(std::get<Client::Answer>(reply).line);
  Result result{full.id, static_cast<Result::State>(full.state), source_name(full.source), full.device_us,
                full.batch_size};
  if (full.failure) {
    result.code = name_of(full.failure->code);
    result.message = full.failure->message;
  }
  return result;
}

}  // namespace

struct Session::Parts {
  Client client;
  /// Jobs whose results have not arrived, and the results that arrived while a command was waiting.
  std::size_t unanswered = 0;
  std::deque<Result> early;

  Client::Answer ask(const json::object& command, const Files& files = {}) {
    client.send(command, files);
    for (; unanswered > 0; --unanswered) early.push_back(result_of(client.receive_any()));
    Client::Answer answer = client.receive();
    require_success(answer.line);
    return answer;
  }
};

Session::Session(const std::string& socket)
    : parts_(guarded([&] { return std::make_unique<Parts>(Client::connect(socket)); })) {
  guarded([&] { parts_->client.take_shortcut(); });
}
Session::Session(Session&& other) noexcept = default;
Session& Session::operator=(Session&& other) noexcept = default;
Session::~Session() = default;

Prepared Session::prepare(const std::string& job) {
  return guarded([&] {
    return Prepared{
        number_at<std::uint32_t>(parts_->ask({{"command", "prepare"}, {"job", as_object(job)}}).line, "prepared")};
  });
}

void Session::unprepare(Prepared job) {
  guarded([&] { parts_->ask({{"command", "unprepare"}, {"prepared", job.number}}); });
}

void Session::submit(Prepared job) {
  guarded([&] {
    if (job.number == 0) refuse("this job was never prepared");
    parts_->client.send(JobRecord{.prepared = job.number});
  });
  ++parts_->unanswered;
}

void Session::submit(const std::string& job) {
  guarded([&] {
    const json::object request = as_object(job);
    if (request.contains("command")) refuse("this is a command: use ask");
    parts_->client.send(request);
  });
  ++parts_->unanswered;
}

void Session::flush() {
  guarded([&] { parts_->client.flush(); });
}

Result Session::wait() {
  return guarded([&] {
    if (pending() == 0) refuse("no job is pending");
    if (parts_->early.empty()) {
      Result result = result_of(parts_->client.receive_any());
      --parts_->unanswered;
      return result;
    }
    Result result = std::move(parts_->early.front());
    parts_->early.pop_front();
    return result;
  });
}

std::size_t Session::pending() const { return parts_->unanswered + parts_->early.size(); }

void Session::put(const std::string& name, const std::string& dtype, const std::vector<std::int64_t>& shape,
                  const void* values, const std::string& device) {
  guarded([&] {
    const TensorForm form{parse_name<DType>("dtype", dtype), to_shape("shape", to_array(shape))};
    const File file = File::in_memory();
    file.write_at(0, values, form.bytes());
    file.seal(File::Seal::contents);
    parts_->ask(put_command(name, form.dtype, shape, device), {file});
  });
}

Tensor Session::get(const std::string& name) {
  return guarded([&] {
    const auto [line, file] = parts_->ask({{"command", "tensor_get"}, {"name", name}});
    const TensorForm form = form_in(line);
    Tensor tensor{std::string(name_of(form.dtype)), form.shape, std::vector<std::byte>(form.bytes())};
    file.read_at(0, tensor.bytes.data(), form.bytes());
    return tensor;
  });
}

void Session::remove(const std::string& name) {
  guarded([&] { parts_->ask({{"command", "tensor_remove"}, {"name", name}}); });
}

SharedMemory Session::share(std::size_t bytes) {
  return guarded([&] {
    const File file = File::in_memory();
    file.resize(static_cast<std::int64_t>(bytes));
    file.seal(File::Seal::size);
    return SharedMemory{number_at<int>(parts_->ask({{"command", "share"}}, {file}).line, "memory"), file.map(), bytes};
  });
}

void Session::unshare(const SharedMemory& memory) {
  guarded([&] { parts_->ask({{"command", "unshare"}, {"memory", memory.number}}); });
}

std::string Session::ask(const std::string& command) {
  return guarded([&] { return to_text(parts_->ask(as_object(command)).line); });
}

}  // namespace fkq::client
