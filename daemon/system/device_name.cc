#include "daemon/system/device_name.h"

#include <algorithm>
#include <fstream>

#include "daemon/system/places.h"
#include "kernels/base/names.h"
#include "kernels/base/text.h"

namespace fkq {

DeviceName DeviceName::parse(std::string_view text) {
  const std::string word = fold_spelling(text);
  const std::size_t colon = word.find(':');
  const std::string kind = word.substr(0, colon);
  const std::string which = word.substr(colon + 1);
  if (which.starts_with("gpu_") && (kind == "cuda" || colon == std::string::npos)) {
    std::string uuid = "GPU" + which.substr(3);
    std::ranges::replace(uuid, '_', '-');
    return {"cuda", -1, uuid};
  }
  const int index = parse_number<int>(which).value_or(-1);
  if ((kind == "cpu" || kind == "cuda") && (colon == std::string::npos || index >= 0)) return {kind, index};
  fail(Code::invalid_job, "device is \"{:.64}\", but must be cpu, cuda and a number as in cuda:0, or a GPU's UUID",
       text);
}

std::string DeviceName::text() const {
  if (index >= 0) return fmt::format("{}:{}", kind, index);
  return uuid.empty() ? kind : uuid;
}

bool DeviceName::covers(const DeviceName& device) const {
  return kind == device.kind && device.uuid.starts_with(uuid) && (index < 0 || index == std::max(device.index, 0));
}

std::filesystem::path DeviceName::program() const { return sibling_program(("fkq-worker-" + kind).c_str()); }

std::string DeviceName::argument() const { return uuid.empty() ? std::to_string(std::max(index, 0)) : uuid; }

bool host_has_nvidia_card() {
  std::error_code unreadable;
  for (const auto& device : std::filesystem::directory_iterator("/sys/bus/pci/devices", unreadable)) {
    std::string vendor;
    std::string kind;
    std::ifstream(device.path() / "vendor") >> vendor;
    std::ifstream(device.path() / "class") >> kind;
    if (vendor == "0x10de" && kind.starts_with("0x03")) return true;
  }
  return false;
}

}  // namespace fkq
