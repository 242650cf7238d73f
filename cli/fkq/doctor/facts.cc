#include <dlfcn.h>
#include <grp.h>
#include <link.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>
#include <regex>

#include "cli/fkq/doctor/doctor.h"
#include "cli/sdk/client/client.h"
#include "daemon/protocol/worker_start.h"
#include "daemon/system/device_name.h"
#include "daemon/system/places.h"
#include "store/durable/damage.h"

namespace fkq {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::seconds kLongestStart{120};

/// Such as 580.65.06.
std::string driver_version_in(const std::string& text) {
  std::smatch match;
  return std::regex_search(text, match, std::regex(R"(\d{3,}(\.\d+)+)")) ? match.str() : "?";
}

std::string libcuda_version() {
  void* const library = dlopen("libcuda.so.1", RTLD_LAZY);
  link_map* map = nullptr;
  if (library == nullptr || dlinfo(library, RTLD_DI_LINKMAP, static_cast<void*>(&map)) != 0) return {};
  return driver_version_in(fs::canonical(map->l_name).filename());
}

/// Only a worker can tell whether its libraries load, and they may crash it.
void try_worker(GpuFacts& facts) {
  const auto [report, end, said] = ask_worker({"cuda"}, "check", kLongestStart);
  if (const Hello* hello = report ? std::get_if<Hello>(&*report) : nullptr) {
    hello->failure ? facts.worker_failure = hello->failure->message : facts.environment = describe(hello->environment);
    return;
  }
  facts.worker_failure = said.empty() ? "the worker " + end : said;
}

std::optional<Client> reach_private_daemon() {
  if (DamageReports::exist_at(private_places().state / kDamageFile)) return Client::connect({}, Timeout::on);
  return Client::connect_if_running({}, Timeout::on);
}

void examine_group(SocketFacts& facts) {
  struct stat status{};
  if (stat(facts.path.c_str(), &status) != 0) return;
  const group* const owners = getgrgid(status.st_gid);
  const passwd* const user = getpwuid(getuid());
  facts.group = owners != nullptr ? owners->gr_name : std::to_string(status.st_gid);
  if ((status.st_mode & S_IWGRP) == 0) facts.group.clear();
  if (owners == nullptr || user == nullptr) return;
  for (char* const* member = owners->gr_mem; *member != nullptr; ++member) {
    if (std::string_view(*member) == user->pw_name) facts.joined_since_login = group_member(status.st_gid) == 0;
  }
}

}  // namespace

GpuFacts examine_gpu() {
  GpuFacts facts{.has_card = host_has_nvidia_card(), .library_version = libcuda_version()};
  if (std::string line; std::getline(std::ifstream("/proc/driver/nvidia/version"), line))
    facts.module_version = driver_version_in(line.substr(line.find("Module") + 1));
  if (access("/dev/nvidiactl", R_OK | W_OK) != 0) facts.control_error = errno;
  facts.is_built_with_cuda = fs::exists(DeviceName{"cuda"}.program());
  if (facts.is_built_with_cuda) try_worker(facts);
  if (!facts.library_version.empty()) facts.cuda = examine_cuda();
  return facts;
}

SocketFacts examine_socket(const std::string& given) {
  SocketFacts facts{.path = chosen_socket(given)};
  facts.is_private = facts.path.empty();
  if (facts.is_private) facts.path = private_places().socket;
  try {
    auto client = facts.is_private ? reach_private_daemon() : Client::try_socket(facts.path, Timeout::on);
    if (client) {
      facts.status = client->ask({{"command", "status"}});
    } else {
      facts.error = errno;
      examine_group(facts);
    }
  } catch (const Error& error) {
    (error.code() == Code::no_daemon ? facts.silence : facts.refusal) = error.what();
  }
  return facts;
}

}  // namespace fkq
