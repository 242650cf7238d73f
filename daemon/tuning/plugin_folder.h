// Finding the plugins in a folder, and deciding which of them a device gets. fkqd itself loads none.
#pragma once

#include "daemon/protocol/worker_messages.h"
#include "daemon/system/plugin_file.h"

namespace fkq {

struct Plugin {
  std::filesystem::path path;
  PluginFile file;
  Vetted vetted;
};

/// Every `.so`, in the order of their names. Each is loaded once in a process of its own, which may crash or hang, so
/// this may take seconds. A folder that cannot be read gives one refusal; if it `may_be_absent` and is, nothing.
std::vector<Plugin> survey_plugins(const std::filesystem::path& folder, bool may_be_absent);

/// What one device's workers load.
struct PluginSet {
  struct Skipped {
    std::filesystem::path path;
    std::string reason;

    bool operator==(const Skipped&) const = default;
  };

  UsePlugins instruction;
  Files copies;
  /// The built-in ones first.
  std::vector<FamilyInfo> families;
  std::vector<Skipped> skipped;
};

/// A plugin is taken whole or not at all, and of two that claim a name, the earlier.
PluginSet admit_plugins(const std::vector<Plugin>& plugins, std::string_view device_kind,
                        std::vector<FamilyInfo> built_in);

}  // namespace fkq
