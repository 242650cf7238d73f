#include "daemon/config/config.h"

#include <fcntl.h>
#include <toml++/toml.h>

#include <algorithm>
#include <map>

#include "daemon/system/device_name.h"
#include "kernels/base/fields.h"
#include "store/file/file.h"

namespace fkq {
namespace {

constexpr std::int64_t kLargest = std::int64_t{1} << 40;

/// Takes the one key of its fields.
using Setter = std::function<void(Config&, const Fields&, const std::string& key)>;

template <class Value>
Setter as_size(Value Config::* member) {
  return [=](Config& config, const Fields& fields, const std::string& key) {
    config.*member = fields.byte_size(key).value_or(0);
  };
}

template <class Value>
Setter as_count(Value Config::* member, std::int64_t least, std::int64_t most = kLargest) {
  return [=](Config& config, const Fields& fields, const std::string& key) {
    config.*member = Value(*fields.integer(key, least, most));
  };
}

Setter as_seconds(Config::Seconds Config::* member, std::int64_t least) {
  return as_count(member, least, 1'000'000'000);
}

Setter as_text(std::string Config::* member) {
  return [=](Config& config, const Fields& fields, const std::string& key) { config.*member = *fields.text(key); };
}

Setter as_flag(bool Config::* member) {
  return [=](Config& config, const Fields& fields, const std::string& key) { config.*member = fields.flag(key); };
}

Setter as_tune(Tune Config::* member) {
  return
      [=](Config& config, const Fields& fields, const std::string& key) { config.*member = *fields.name<Tune>(key); };
}

void set_devices(Config& config, const Fields& fields, const std::string& key) {
  const json::value& value = *fields.find(key);
  config.devices.clear();
  for (const json::value& name : value.is_array() ? value.get_array() : json::array(1, value)) {
    if (!name.is_string()) refuse("devices holds {} where a name such as \"cuda:0\" belongs", mention(name));
    if (name != "auto") DeviceName::parse(name.get_string());
    config.devices.emplace_back(name.get_string());
  }
  if (config.devices.empty()) refuse("devices is empty, but must be \"auto\" or name a device");
}

const std::map<std::string, Setter>& setters() {
  static const std::map<std::string, Setter> kSetters = {
      {"socket", as_text(&Config::socket)},
      {"state_dir", as_text(&Config::state_dir)},
      {"plugin_dir", as_text(&Config::plugin_dir)},
      {"devices", set_devices},
      {"admin_group", as_text(&Config::admin_group)},
      {"stop_seconds", as_seconds(&Config::stop_limit, 0)},
      {"jobs.tune", as_tune(&Config::tune)},
      {"jobs.max_tune", as_tune(&Config::most_tune)},
      {"jobs.deterministic", as_flag(&Config::deterministic)},
      {"jobs.always_deterministic", as_flag(&Config::always_deterministic)},
      {"jobs.workspace_limit", as_size(&Config::workspace_limit)},
      {"jobs.max_workspace_limit", as_size(&Config::most_workspace)},
      {"workers.memory_limit", as_size(&Config::memory_limit)},
      {"workers.memory_wait_seconds", as_seconds(&Config::memory_wait, 0)},
      {"workers.idle_exit_seconds", as_seconds(&Config::idle_worker_exit, 0)},
      {"workers.hang_seconds", as_seconds(&Config::hang_limit, 1)},
      {"quotas.resident_bytes", as_size(&Config::resident_bytes)},
      {"quotas.resident_tensors", as_count(&Config::resident_tensors, 0)},
      {"quotas.shared_bytes", as_size(&Config::shared_bytes)},
      {"quotas.spool_bytes", as_size(&Config::spool_bytes)},
      {"quotas.connections", as_count(&Config::connections, 1)},
      {"quotas.queued_jobs", as_count(&Config::queued_jobs, 1)},
      {"retention.history_rows", as_count(&Config::history_rows, 0)},
      {"retention.history_days", as_count(&Config::history_days, 0, 100'000)},
      {"retention.choices", as_count(&Config::stored_choices, 0)},
      {"retention.detached_seconds", as_seconds(&Config::keep_detached, 1)}};
  return kSetters;
}

json::value as_json(const toml::node& node) {
  if (const auto* text = node.as_string()) return json::value(text->get());
  if (const auto* flag = node.as_boolean()) return flag->get();
  if (const auto* integer = node.as_integer()) return integer->get();
  if (const auto* number = node.as_floating_point()) return number->get();
  if (!node.is_array()) return json::object();
  json::array items;
  for (const toml::node& item : *node.as_array()) items.push_back(as_json(item));
  return items;
}

void set(Config& config, const std::string& key, const toml::node& node) {
  const auto found = setters().find(key);
  if (found != setters().end()) {
    found->second(config, Fields(json::object{{key, as_json(node)}}), key);
    return;
  }
  std::vector<std::string_view> known;
  for (const auto& entry : setters()) known.emplace_back(entry.first);
  const auto misplaced = std::ranges::find_if(
      known, [&](std::string_view one) { return one.substr(one.find('.') + 1) == key.substr(key.find('.') + 1); });
  refuse("unknown key {}; the nearest is {}", key, misplaced != known.end() ? *misplaced : nearest(key, known));
}

void read_table(Config& config, const toml::table& table, const std::string& prefix, const std::string& file) {
  for (const auto& [name, node] : table) {
    const std::string key = prefix + std::string(name.str());
    if (node.is_table() && !setters().contains(key)) {
      read_table(config, *node.as_table(), key + '.', file);
      continue;
    }
    try {
      set(config, key, node);
    } catch (const Error& error) {
      refuse("{}, line {}: {}", file, node.source().begin.line, error.what());
    }
  }
}

}  // namespace

Config Config::read(const std::filesystem::path& file) {
  toml::table table;
  try {
    table = toml::parse(File::open(file, O_RDONLY, Code::invalid_job).read_rest());
  } catch (const toml::parse_error& error) {
    refuse("{}, line {}: {}", file.string(), error.source().begin.line, error.description());
  }
  Config config;
  read_table(config, table, "", file.string());
  return config;
}

json::value Config::govern(const json::value& job) const {
  const bool is_neutral = tune == Tune::automatic && most_tune == Tune::exhaustive && !deterministic &&
                          !always_deterministic && !workspace_limit && !most_workspace;
  if (is_neutral || !job.is_object()) return job;
  const Fields fields(job.get_object());
  json::object governed = fields.all();
  governed["tune"] = name_of(std::min(fields.name<Tune>("tune").value_or(tune), most_tune));
  const bool asks_for_determinism =
      fields.find("deterministic") != nullptr ? fields.flag("deterministic") : deterministic;
  if (asks_for_determinism || always_deterministic) governed["deterministic"] = true;
  auto workspace = fields.find("workspace_limit") != nullptr ? fields.byte_size("workspace_limit") : workspace_limit;
  if (most_workspace) workspace = std::min(workspace.value_or(*most_workspace), *most_workspace);
  if (workspace) governed["workspace_limit"] = *workspace;
  return governed;
}

}  // namespace fkq
