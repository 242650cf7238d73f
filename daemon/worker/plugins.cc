#include "daemon/worker/plugins.h"

namespace fkq {

void Plugins::use(const UsePlugins& instruction) {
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

void vet_plugin(Channel& channel) {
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

}  // namespace fkq
