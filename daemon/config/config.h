// What an administrator can set. systemd/fkqd.toml says what each key means.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "kernels/base/json.h"
#include "kernels/base/types.h"

namespace fkq {

struct Config {
  using Seconds = std::chrono::seconds;

  std::string socket;
  std::string state_dir;
  std::string plugin_dir;
  std::vector<std::string> devices = {"auto"};
  std::string admin_group = "fkq-admin";

  Tune tune = Tune::automatic;
  Tune most_tune = Tune::exhaustive;
  bool deterministic = false;
  bool always_deterministic = false;
  std::optional<std::int64_t> workspace_limit;
  std::optional<std::int64_t> most_workspace;

  std::optional<std::int64_t> memory_limit;
  Seconds memory_wait{60};
  Seconds idle_worker_exit{300};
  Seconds hang_limit{120};
  Seconds stop_limit{10};

  /// For each user. Without a value, half the devices' memory.
  std::optional<std::int64_t> resident_bytes;
  std::int64_t resident_tensors = 65'536;
  std::int64_t shared_bytes = std::int64_t{16} << 30;
  std::int64_t spool_bytes = std::int64_t{16} << 30;
  std::int64_t connections = 256;
  std::int64_t queued_jobs = 262'144;

  std::int64_t history_rows = 20'000'000;
  std::int64_t history_days = 0;
  std::int64_t stored_choices = 1'000'000;
  Seconds keep_detached{7 * 24 * 3600};

  /// Fails with `Code::invalid_job`, naming the file and the line.
  static Config read(const std::filesystem::path& file);

  /// `job` with the defaults and caps for `tune`, `deterministic` and `workspace_limit`.
  [[nodiscard]] json::value govern(const json::value& job) const;
};

}  // namespace fkq
