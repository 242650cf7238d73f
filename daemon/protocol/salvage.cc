#include "daemon/protocol/salvage.h"

#include "kernels/problem/problem.h"

namespace fkq {

json::value salvage_outputs(std::string_view text) {
  json::array names;
  text.remove_prefix(std::min(text.rfind("\"out\""), text.size()));
  const bool is_list = text.find('[') < text.find('@');
  text = text.substr(0, text.find_first_of(is_list ? "]" : ",}"));
  for (std::size_t at = text.find("\"@"); at != std::string_view::npos && names.size() < kMostParts;
       at = text.find("\"@", at + 1)) {
    try {
      names.push_back(parse_json(text.substr(at, text.find('"', at + 1) + 1 - at)));
    } catch (const std::exception&) {
      break;
    }
  }
  return json::object{{"out", std::move(names)}};
}

}  // namespace fkq
