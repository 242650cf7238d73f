// A client's bytes, through a real connection: lines, records, and the tying of jobs to tensors and shared memory.
// However they are cut into writes, the same requests come out and each is answered.
#include <sys/socket.h>

#include "daemon/service/connection.h"
#include "daemon/system/socket.h"

namespace fkq {
namespace {

void answer(Request& request) {
  static RecipeBook book(16);
  Tensors tensors;
  const auto find_name = [&](const std::string& text) {
    NamePtr name;
    tensors.write(0, text, name, shared_form({DType::fp16, {4, 4}, true}), {1 << 20, 99});
    return name;
  };
  const auto find_region = [](int number) {
    auto region = make_local<Region>();
    region->bytes = 64L * number;
    return region;
  };
  if (request.prepared) {
    request.reply.send(ResultRecord{});
    return;
  }
  try {
    const BoundJob bound(parse_json(request.line), {find_name, find_region}, book);
    request.session.prepared.emplace(++request.session.last_prepared, Prepared{bound});
    request.reply.send(json::object{{"key", bound.recipe->key}});
  } catch (const Error& error) {
    request.reply.fail(Failure::of(error));
  }
}

/// The requests, as text.
std::string converse(std::string_view bytes, std::size_t piece) {
  std::array<int, 2> ends{};
  socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data());
  const File client(ends[0], Code::internal, {});
  EventLoop loop;
  std::string requests;
  const auto on_request = [&](Request& request) {
    requests += (request.prepared ? std::to_string(*request.prepared) : request.line) + '\n';
    answer(request);
  };
  const auto connection = make_local<Connection>(
      loop, File(ends[1], Code::internal, {}), Peer{}, Claim{},
      Connection::Events{on_request, [] { return false; }, [&](const Connection* /*closed*/) { loop.stop(); }});
  Timer timer(loop);
  const Callback feed = [&] {
    std::string replies;
    Files files;
    static_cast<void>(receive_arrived(client, replies, files));
    bytes.remove_prefix(send_some(client, bytes.substr(0, piece), {}).value_or(0));
    if (bytes.empty()) shutdown(client.get(), SHUT_WR);
    timer.set({}, feed);
  };
  feed();
  loop.run();
  if (!connection->is_settled()) std::abort();
  return requests;
}

/// The client library shares memory with the daemon, so it can write anything there too.
void scribble_on_frames(std::string bytes) try {
  const File memory = Frames::make_memory();
  Frames frames(memory, Frames::End::daemon);
  for (const std::int64_t offset : {std::int64_t{0}, memory.size() / 2})
    memory.write_at(offset, bytes.data(), std::ssize(bytes));
  static_cast<void>(frames.send(bytes, false));
  while (frames.take(bytes)) {
  }
} catch (const Error&) {
  return;
}

}  // namespace
}  // namespace fkq

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  if (fkq::converse({data, size}, size) != fkq::converse({data, size}, 3 + size / 8)) std::abort();
  fkq::scribble_on_frames({data, size});
  return 0;
}
