// What a job asks of a device, in the terms of a worker's launches.
#pragma once

#include "daemon/jobs/client_memory.h"
#include "daemon/system/device_name.h"
#include "daemon/tensors/tensors.h"

namespace fkq {

/// A piece of memory that a client has shared.
struct Region : LocallyShared<Region> {
  File file;
  ClientMemoryPtr memory;
  std::int64_t bytes = 0;
  Leases mappings;
  std::array<Claim, 2> claims;
  bool is_withdrawn = false;
};

using RegionPtr = LocalPtr<Region>;

struct Recipe : LocallyShared<Recipe> {
  struct Tensor {
    /// Complete but for the id of a value, a literal or a descriptor.
    Place place;
    /// Null unless it is resident. An input's is what its name held when the job was parsed.
    FormPtr form;
  };
  /// What the numbers and names in a job stand for.
  struct Scope {
    std::function<NamePtr(const std::string&)> find_name;
    std::function<RegionPtr(int)> find_region;
  };

  /// Refuses what `parse_job` does, and shared tensors that leave their memory or overlap the output.
  Recipe(const json::value& value, const Scope& scope);

  [[nodiscard]] const Problem& problem() const { return job.work.problem; }

  Job job;
  /// The problem's canonical bytes.
  std::string bytes;
  std::string key;
  /// The problem in words.
  std::string description;
  std::optional<DeviceName> device;
  std::array<Tensor, kRoleCount> inputs;
  /// One for each part, even if the result is dropped.
  std::vector<Tensor> outputs;
  std::vector<RegionPtr> regions;
  std::int64_t total_bytes = 0;
  /// The device memory that a run needs beside its resident inputs.
  std::int64_t fresh_bytes = 0;
  /// The resident results that it reads or writes, which it keeps alive even after their names have moved on.
  std::int64_t pinned_bytes = 0;
  /// A run needs nothing of the host but launches and small copies.
  bool suits_express = true;
  bool has_files = false;

 private:
  void tie_input(int role, const Scope& scope);
  void tie_output(const Operand& part, const Scope& scope);
  Place in_shared_memory(std::string_view key_name, const Shared& shared, std::int64_t elements, const Scope& scope);
  void refuse_overlaps() const;
};

using RecipePtr = LocalPtr<const Recipe>;

/// The value that a job would read under `name`. Fails with `Code::lost_input` if that is spoilt or lost.
const ValuePtr& readable_value(const Name& name);
/// Fails likewise.
void require_sound(const Value& value);

}  // namespace fkq
