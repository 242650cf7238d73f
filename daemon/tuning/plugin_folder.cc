#include "daemon/tuning/plugin_folder.h"

#include <algorithm>

#include "daemon/protocol/worker_start.h"

namespace fkq {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::seconds kLongestLoad{10};
/// Their descriptors travel in one message.
constexpr std::size_t kMostPlugins = 64;

Plugin examine(const fs::path& path) try {
  PluginFile file = PluginFile::read(path);
  const WorkerAnswer answer = ask_worker({"cpu"}, "vet", kLongestLoad, UsePlugins{{file.stamp}}, {file.copy});
  if (const auto* vetted = answer.report ? std::get_if<Vetted>(&*answer.report) : nullptr)
    return {path, std::move(file), *vetted};
  return {path, {}, {.refusal = "it is set aside: the process that was loading it " + answer.end}};
} catch (const std::exception& error) {
  return {path, {}, {.refusal = Failure::of(error).message}};
}

/// Empty if it may have all of `families`.
std::string why_not(const PluginSet& set, const std::vector<FamilyInfo>& families) {
  for (const FamilyInfo& family : families) {
    const auto holder = std::ranges::find(set.families, family.name, &FamilyInfo::name);
    if (holder == set.families.end()) continue;
    return fmt::format("the name {} is taken by {}", family.name,
                       holder->plugin.empty() ? "a built-in family" : holder->plugin);
  }
  return set.copies.size() < kMostPlugins ? "" : fmt::format("a device takes {} plugins at most", kMostPlugins);
}

}  // namespace

std::vector<Plugin> survey_plugins(const fs::path& folder, bool may_be_absent) try {
  if (may_be_absent && !fs::exists(folder)) return {};
  std::vector<fs::path> paths;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.path().extension() == ".so") paths.push_back(entry.path());
  }
  if ((fs::status(folder).permissions() & fs::perms::others_write) != fs::perms::none)
    return {{folder, {}, {.refusal = "the folder is writable by others: chmod o-w"}}};
  std::ranges::sort(paths);
  std::vector<Plugin> plugins(paths.size());
  std::ranges::transform(paths, plugins.begin(), examine);
  return plugins;
} catch (const fs::filesystem_error& error) {
  return {{folder, {}, {.refusal = "the folder cannot be read: " + error.code().message()}}};
}

PluginSet admit_plugins(const std::vector<Plugin>& plugins, std::string_view device_kind,
                        std::vector<FamilyInfo> built_in) {
  PluginSet set{.families = std::move(built_in)};
  for (const Plugin& plugin : plugins) {
    std::vector<FamilyInfo> families;
    for (const Vetted::Family& family : plugin.vetted.families) {
      if (family.device_kind == device_kind) families.push_back(family.info);
    }
    if (families.empty() && plugin.vetted.refusal.empty()) continue;
    if (std::string reason = plugin.vetted.refusal.empty() ? why_not(set, families) : plugin.vetted.refusal;
        !reason.empty()) {
      set.skipped.push_back({plugin.path, std::move(reason)});
      continue;
    }
    set.instruction.plugins.push_back(plugin.file.stamp);
    set.copies.push_back(plugin.file.copy);
    std::ranges::move(families, std::back_inserter(set.families));
  }
  return set;
}

}  // namespace fkq
