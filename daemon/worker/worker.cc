#include "daemon/worker/worker.h"

#include <sys/prctl.h>

#include <csignal>
#include <cstdio>

#include "daemon/worker/lanes.h"
#include "kernels/tune/search.h"

namespace fkq {
namespace {

[[noreturn]] void serve(Device& device, Channel& channel, int streams) {
  Lanes lanes(device, channel, streams);
  for (;;) {
    Instruction instruction = channel.receive();
    if (const auto* probe = std::get_if<Probe>(&instruction)) {
      const Conditions now = device.conditions();
      channel.send(Probed{now.processes > probe->own_processes && now.utilisation > 0});
      continue;
    }
    for (Run& run : std::get<Batch>(instruction).runs) {
      Files files = channel.take_files(run.file_count);
      lanes.add(std::move(run), std::move(files));
    }
  }
}

/// Serves requests until it is given a turn. A search waits in here, so a more urgent one can run in its midst.
void search_until_turn(const Device& device, Stream& stream, Channel& channel) {
  for (Instruction instruction = channel.receive(); !std::holds_alternative<Turn>(instruction);
       instruction = channel.receive()) {
    Searched searched;
    try {
      searched.outcome = search(device, stream, std::get<SearchRequest>(instruction),
                                [&](const std::string& candidate, bool is_timed) {
                                  channel.send(Trying{candidate, is_timed});
                                  search_until_turn(device, stream, channel);
                                });
    } catch (const std::exception& error) {
      channel.leave_if_fatal(searched.outcome.emplace<Failure>(Failure::of(error)));
    }
    stream.wait();
    channel.send(searched);
  }
}

void warm_up_in_background(Device& device) {
  std::thread([&device] {
    try {
      device.warm_up();
    } catch (const Error& error) {
      fmt::print(stderr, "fkq worker: {}\n", error.what());
    }
  }).detach();
}

}  // namespace

int run_worker(int argc, char** argv, const DeviceKind& kind) {
  if (argc != 3) {
    fmt::print(stderr, "This program is started by fkqd.\n");
    return 2;
  }
  // A worker that is stuck in a kernel would not notice its socket closing.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  Channel channel;
  std::unique_ptr<Device> device;
  try {
    device = kind.open(std::stoi(argv[2]));
    channel.send(Hello{
        FKQ_VERSION, {}, device->environment(), device->registry().families(), device->memory_bytes(), kind.count()});
  } catch (const std::exception& error) {
    channel.send(Hello{FKQ_VERSION, Failure::of(error)});
    return 1;
  }
  try {
    warm_up_in_background(*device);
    if (std::string_view(argv[1]) == "serve") serve(*device, channel, kind.streams);
    search_until_turn(*device, *device->make_stream(), channel);
  } catch (const std::exception& error) {
    channel.send(Broken{Failure::of(error).message});
  }
  std::_Exit(EXIT_FAILURE);
}

}  // namespace fkq
