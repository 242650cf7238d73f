// Loading a plugin into this process.
#pragma once

#include <string>
#include <vector>

#include "kernels/plan/choice.h"

struct fkq_family;

namespace fkq {

/// One family as a plugin declares it. Plugins are never unloaded, so it lives for good.
struct DeclaredFamily {
  const fkq_family* table = nullptr;
  FamilyInfo info;
  bool is_for_cuda = false;
};

/// Runs the library's own code, which may crash or hang. `plugin` is what `FamilyInfo::plugin` is to say. Fails with
/// `Code::unsupported` and a reason, such as "it has no fkq_plugin_entry".
std::vector<DeclaredFamily> load_plugin(const std::string& path, const std::string& plugin);

/// Whether it may name a family or a setting: plans are written with these, and read back.
bool is_plain_name(const char* name);

}  // namespace fkq
