// The plugins that fkqd hands a worker.
#pragma once

#include <map>

#include "daemon/system/plugin_file.h"
#include "daemon/worker/channel.h"
#include "kernels/plugin/plugged_device.h"

namespace fkq {

class Plugins {
 public:
  Plugins(PluggedDevice& device, Channel& channel) : device_(device), channel_(channel) {}

  /// Each is announced before it is loaded. One that fails to load ends the process, like one that crashes.
  void use(const UsePlugins& instruction);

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
[[noreturn]] void vet_plugin(Channel& channel);

}  // namespace fkq
