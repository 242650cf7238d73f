// Searching with other libraries than the host's usual ones.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <iterator>

#include <fmt/format.h>

#include "cli/fkq/logs/words.h"
#include "cli/fkq/output/table.h"
#include "cli/fkq/workload/workload.h"
#include "cli/sdk/client/private_daemon.h"
#include "daemon/system/process.h"

namespace fkq {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

/// Those that are part of an environment, and that a worker loads as it starts.
constexpr std::array kLibraries = {"libcublasLt.so", "libcudnn.so", "libopenblas.so"};

/// Sorted. None if there is no such folder.
Paths entries_of(const fs::path& folder) {
  std::error_code missing;
  Paths entries(fs::directory_iterator(folder, missing), fs::directory_iterator{});
  std::ranges::sort(entries);
  return entries;
}

Paths libraries_in(const Paths& folders) {
  Paths files;
  for (const fs::path& folder : folders) {
    std::ranges::copy_if(entries_of(folder), std::back_inserter(files), [](const fs::path& file) {
      return std::ranges::any_of(kLibraries,
                                 [&](const char* name) { return file.filename().string().starts_with(name); });
    });
  }
  return files;
}

/// `root` holds libraries itself, or is a toolkit's folder, or the `nvidia` folder of Python wheels.
Paths library_folders(const fs::path& root) {
  for (const fs::path& folder : {root, root / "lib64", root / "lib"}) {
    if (!libraries_in({folder}).empty()) return {folder};
  }
  Paths folders;
  for (const fs::path& package : entries_of(root)) {
    if (std::error_code unreadable; fs::is_directory(package / "lib", unreadable)) folders.push_back(package / "lib");
  }
  return libraries_in(folders).empty() ? Paths() : folders;
}

/// One to a line. Importing the package could take seconds.
std::string wheel_roots() {
  constexpr const char* kScript =
      "import importlib.util as u; s = u.find_spec('nvidia'); print(*s.submodule_search_locations if s else '', "
      "sep='\\n')";
  const File output = File::in_memory();
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(spawn({"/usr/bin/env", "python3", "-c", kScript}, {{STDOUT_FILENO, output}}), &status, 0));
  if (status != 0) fail(Code::bad_file, "cannot ask python3 for its wheels: it {}", describe_exit(status));
  return output.read_at(0, output.size());
}

Paths find_folders(const std::string& given) {
  const std::string roots = given == "python" ? wheel_roots() : given;
  Paths folders;
  for (const std::string_view root : split(roots, ":\n")) {
    if (!fs::is_directory(root)) fail(Code::bad_file, "{} is not a folder", root);
    std::ranges::copy(library_folders(fs::canonical(root)), std::back_inserter(folders));
  }
  if (folders.empty()) {
    fail(Code::bad_file, "{} none of {}",
         given == "python" ? "the wheels of the python3 on PATH hold" : given + " holds", fmt::join(kLibraries, ", "));
  }
  return folders;
}

/// The loader passes over a library of another major version without a word. True where that cannot be told.
bool has_loaded_any(const json::value& device, const Paths& libraries) {
  std::ifstream file(fmt::format("/proc/{}/maps", to_text(device.at("worker_pid"))));
  std::string maps;
  std::getline(file, maps, '\0');
  return maps.empty() || std::ranges::any_of(libraries, [&](const fs::path& library) {
           std::error_code dangling;
           const std::string real = fs::canonical(library, dangling);
           return !dangling && contains(maps, real + "\n");
         });
}

}  // namespace

Client connect_with_libraries(const std::string& folder_or_python) {
  const Paths folders = find_folders(folder_or_python);
  Client client = restart_private_daemon(folders);
  const json::value status = client.ask({{"command", "status"}});
  std::string last;
  for (const json::value& device : status.at("devices").as_array()) {
    const json::value& environment = device.at("environment");
    const std::string text = string_at(environment, "model") + " with " + string_at(environment, "libraries");
    if (!has_loaded_any(device, libraries_in(folders))) {
      release_libraries(client);
      fail(Code::bad_file, "{} runs on {}, and can use none of the libraries in {}", string_at(device, "device"), text,
           folder_or_python);
    }
    if (std::exchange(last, text) != text) remark("the private daemon has " + text);
  }
  return client;
}

void release_libraries(Client& client) {
  if (const std::string reason = stop_unless_needed(client); !reason.empty())
    remark(fmt::format("the private daemon keeps these libraries, since it has {}; `fkq stop` ends it", reason));
}

}  // namespace fkq
