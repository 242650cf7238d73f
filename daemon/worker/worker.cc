#include "daemon/worker/worker.h"

#include <sys/prctl.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <map>
#include <thread>

#include <fmt/format.h>

#include "daemon/system/plugin_file.h"
#include "daemon/worker/express.h"
#include "daemon/worker/lanes.h"
#include "kernels/plugin/plugged_device.h"
#include "kernels/tune/search.h"

namespace fkq {
namespace {

/// The plugins that fkqd hands a worker.
class Plugins {
 public:
  Plugins(PluggedDevice& device, Channel& channel) : device_(device), channel_(channel) {}

  /// Each is announced before it is loaded. One that fails to load ends the process, like one that crashes.
  void use(const UsePlugins& instruction) {
    std::vector<DeclaredFamily> families;
    for (const std::string& stamp : instruction.plugins) {
      const PluginFile file{stamp, channel_.take_files(1).at(0)};
      if (!loaded_.contains(stamp)) {
        channel_.send(Loading{stamp});
        loaded_[stamp] = {file, load_plugin(file.loadable_path(), stamp)};
        channel_.send(Loading{});
      }
      std::ranges::copy(loaded_.at(stamp).families, std::back_inserter(families));
    }
    device_.use(families);
  }

 private:
  struct Loaded {
    PluginFile file;
    std::vector<DeclaredFamily> families;
  };

  PluggedDevice& device_;
  Channel& channel_;
  /// Those that are no longer wanted stay, since launches that are under way may be using them.
  std::map<std::string, Loaded> loaded_;
};

/// Loads the one plugin that comes next, and reports what it registers.
[[noreturn]] void vet_plugin(Channel& channel) {
  Vetted vetted;
  try {
    const std::string stamp = std::get<UsePlugins>(channel.receive()).plugins.at(0);
    const PluginFile file{stamp, channel.take_files(1).at(0)};
    for (DeclaredFamily& family : load_plugin(file.loadable_path(), stamp)) {
      family.info.summary = as_valid_text(family.info.summary);
      vetted.families.push_back({family.is_for_cuda ? "cuda" : "cpu", family.info});
    }
  } catch (const std::exception& error) {
    vetted.refusal = Failure::of(error).message;
  }
  channel.send(vetted);
  std::_Exit(EXIT_SUCCESS);
}

class Server {
 public:
  Server(Device& device, Channel& channel, Plugins& plugins) : channel_(channel), plugins_(plugins), context_(device) {}

  /// While the express stream is busy this polls, as CUDA's own waiting would. Otherwise it sleeps.
  [[noreturn]] void run() {
    try {
      for (;; express_.report_ended()) {
        if (auto instruction = express_.is_busy() ? channel_.try_receive() : channel_.receive()) follow(*instruction);
      }
    } catch (const std::exception& error) {
      // The lanes are still using this object, so the process has to end before it does.
      channel_.leave(Failure::of(error));
    }
  }

 private:
  void follow(Instruction& instruction) {
    if (auto* batch = std::get_if<Batch>(&instruction)) {
      Files files = channel_.take_files(batch->file_count);
      if (batch->way == Batch::Way::express) return express_.start(*batch);
      lanes_.add(std::move(*batch), std::move(files));
    } else if (const auto* release = std::get_if<Release>(&instruction)) {
      context_.holdings.release(release->ids);
    } else if (auto* definition = std::get_if<Define>(&instruction)) {
      context_.holdings.define(std::move(*definition));
    } else if (const auto* share = std::get_if<Share>(&instruction)) {
      context_.holdings.share(share->region, channel_.take_files(1).at(0));
    } else if (const auto* transfer = std::get_if<Transfer>(&instruction)) {
      lanes_.add(*transfer, channel_.take_files(1).at(0));
    } else if (const auto* limit = std::get_if<LimitMemory>(&instruction)) {
      context_.device.limit_memory(limit->bytes);
    } else if (const auto* wanted = std::get_if<UsePlugins>(&instruction)) {
      plugins_.use(*wanted);
    } else {
      const Conditions now = context_.device.conditions();
      channel_.send(Probed{now.processes > std::get<Probe>(instruction).own_processes && now.utilisation > 0});
    }
  }

  Channel& channel_;
  Plugins& plugins_;
  ServingContext context_;
  Lanes lanes_{context_, channel_};
  Express express_{context_, channel_};
};

/// Serves requests until it is given a turn. A search waits in here, so a more urgent one can run in its midst.
void search_until_turn(Device& device, Stream& stream, Channel& channel, Plugins& plugins) {
  for (Instruction instruction = channel.receive(); !std::holds_alternative<Turn>(instruction);
       instruction = channel.receive()) {
    if (const auto* limit = std::get_if<LimitMemory>(&instruction)) {
      device.limit_memory(limit->bytes);
      continue;
    }
    if (const auto* wanted = std::get_if<UsePlugins>(&instruction)) {
      plugins.use(*wanted);
      continue;
    }
    Searched searched;
    try {
      searched.outcome = search(device, stream, std::get<SearchRequest>(instruction),
                                [&](const std::string& candidate, bool is_timed) {
                                  channel.send(Trying{candidate, is_timed});
                                  search_until_turn(device, stream, channel, plugins);
                                });
    } catch (const std::exception& error) {
      channel.leave_if_fatal(searched.outcome.emplace<Failure>(Failure::of(error)));
    }
    stream.wait();
    channel.send(searched);
  }
}

/// The start of a UUID will do, as in CUDA_VISIBLE_DEVICES.
int find_index(const std::vector<std::string>& uuids, const std::string& wanted) {
  if (std::isdigit(wanted.front()) != 0) return std::stoi(wanted);
  const auto matches = [&](const std::string& uuid) { return fold_spelling(uuid).starts_with(fold_spelling(wanted)); };
  if (const auto count = std::ranges::count_if(uuids, matches); count != 1) {
    fail(Code::not_found, "{} of the visible GPUs have such a UUID; they are {}", count, fmt::join(uuids, ", "));
  }
  return static_cast<int>(std::ranges::find_if(uuids, matches) - uuids.begin());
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
  std::signal(SIGXFSZ, SIG_IGN);
  Channel channel;
  if (std::string_view(argv[1]) == "vet") vet_plugin(channel);
  std::unique_ptr<PluggedDevice> device;
  try {
    const std::vector<std::string> uuids = kind.uuids();
    const int index = find_index(uuids, argv[2]);
    device = std::make_unique<PluggedDevice>(kind.open(index));
    if (std::string_view(argv[1]) == "check") device->warm_up();
    channel.send(Hello{FKQ_VERSION,
                       {},
                       device->environment(),
                       device->registry().families(),
                       device->memory_bytes(),
                       static_cast<int>(uuids.size()),
                       index,
                       index < std::ssize(uuids) ? uuids[index] : ""});
  } catch (const std::exception& error) {
    channel.send(Hello{FKQ_VERSION, Failure::of(error)});
    return 1;
  }
  Plugins plugins(*device, channel);
  try {
    warm_up_in_background(*device);
    if (std::string_view(argv[1]) == "serve") Server(*device, channel, plugins).run();
    search_until_turn(*device, *device->make_stream(), channel, plugins);
  } catch (const std::exception& error) {
    channel.leave(Failure::of(error));
  }
  std::_Exit(EXIT_FAILURE);
}

}  // namespace fkq
