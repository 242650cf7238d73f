// Which jobs of a batch could be one launch, and the problem that would be. Needs no device.
#pragma once

#include <bitset>
#include <span>

#include "daemon/jobs/ticket.h"

namespace fkq {

/// The most jobs in one launch.
inline constexpr int kMostMerged = 256;

using Roles = std::bitset<kRoleCount>;

struct Group {
  enum class Kind : std::uint8_t {
    single,
    /// Jobs of one problem, stacked along a new first axis: a batched GEMM, or a convolution with a larger batch.
    stack,
    /// GEMMs that share a and have their own weights, which are joined into one wide b.
    wide,
  };

  Kind kind = Kind::single;
  std::vector<Ticket*> jobs;
  /// The inputs that are each job's own. The jobs share the others.
  Roles own;
};

/// No job comes before one whose output it reads. A job that does not merge is a group of its own.
std::vector<Group> group_jobs(std::span<const TicketPtr> tickets);

/// How many jobs of a stack one launch may take: a power of two.
int most_stacked(const Group& group);
/// A job on generated tensors for the group's merged problem. A stack gets room for `count` jobs.
json::object merged_job(const Group& group, int count);
/// The merged problem's role for the jobs' input in `role`: their own biases become a stack's addend.
int merged_role(const Group& group, int role);

}  // namespace fkq
