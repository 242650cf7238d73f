// Which problems an upgrade has left without a searched choice.
#include <set>

#include "cli/fkq/workload/workload.h"

namespace fkq {
namespace {

void for_each_record(Client& client, std::string_view source, const std::function<void(const json::value&)>& visit) {
  std::string start;
  do {
    const json::value page = client.ask({{"command", "tunings"}, {"source", source}, {"start", start}});
    for (const json::value& record : page.at("tunings").as_array()) visit(record);
    start = string_at(page, "next");
  } while (!start.empty());
}

/// Of a record or a device.
std::string model_of(const json::value& owner) {
  const json::value& environment = owner.at("environment");
  return fmt::format("{} {}", string_at(environment, "model"), to_text(environment.at("units")));
}

bool was_tuned(const json::value& record) {
  return record.at("searched").as_bool() || record.as_object().contains("pinned");
}

}  // namespace

std::vector<WorkItem> stale_problems(Client& client) {
  std::map<std::string, std::string> device_of_model;
  const json::value status = client.ask({{"command", "status"}});
  for (const json::value& device : status.at("devices").as_array())
    device_of_model.emplace(model_of(device), string_at(device, "device"));

  // Both are by key and model.
  using Place = std::pair<std::string, std::string>;
  std::set<Place> current;
  std::map<Place, json::value> newest;
  for_each_record(client, "in_use", [&](const json::value& record) {
    if (was_tuned(record)) current.emplace(string_at(record, "key"), model_of(record));
  });
  for_each_record(client, "unused", [&](const json::value& record) {
    const Place place(string_at(record, "key"), model_of(record));
    if (!was_tuned(record) || !device_of_model.contains(place.second) || current.contains(place)) return;
    json::value& known = newest[place];
    if (known.is_null() || number_at(known, "chosen_at") < number_at(record, "chosen_at")) known = record;
  });

  std::vector<WorkItem> items;
  for (const auto& [place, record] : newest) {
    Job job = parse_job(record.at("job"));
    if (device_of_model.size() > 1) job.device = device_of_model.at(place.second);
    items.push_back(
        {std::move(job), place.first, record.as_object().contains("calls") ? number_at(record, "calls") : 1});
  }
  return items;
}

}  // namespace fkq
