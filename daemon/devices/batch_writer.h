// From tickets to the launches that a worker understands.
#pragma once

#include "daemon/scheduling/merging.h"

namespace fkq {

struct BatchWriter {
  /// One job, or a rehearsal.
  void add(const Ticket& ticket);
  /// `jobs` are of `group`, and `program` is for its merged problem.
  void add(const Group& group, std::span<Ticket* const> jobs, const Program& program);

  Batch batch;
  Files files;

 private:
  Place source_of(const Ticket& ticket, int role);
  Place destination_of(const Ticket& ticket, std::size_t part);
  Place with_descriptor(Place place, const Ticket& ticket);
};

/// A full launch of a group's merged problem, on generated values. Fails if the jobs' operands do not add up to it.
Launch rehearsal_for(const Group& group, int count, const Problem& merged);

}  // namespace fkq
