#include "daemon/devices/batch_writer.h"

namespace fkq {
namespace {

/// Without outputs. `add(job, role)` gives each input's place.
template <class Add>
Launch merged_launch(const Group& group, std::span<Ticket* const> jobs, const Add& add) {
  const Work& work = jobs.front()->recipe->job.work;
  Launch launch{.scalars = work.scalars};
  if (merged_role(group, kBias) == kAddend) launch.scalars.beta = 1;
  if (group.kind == Group::Kind::wide && work.problem.b().runs_along(-1)) launch.rows_of_b = work.problem.depth();
  for (int role = 0; role < kRoleCount; ++role) {
    if (!work.problem.has(role)) continue;
    std::vector<Place>& places = launch.inputs[merged_role(group, role)];
    const auto owners = jobs.first(group.own[role] ? jobs.size() : 1);
    places.reserve(owners.size());
    for (const Ticket* job : owners) places.push_back(add(*job, role));
  }
  return launch;
}

void require_filled(const Operand& operand, const std::vector<Place>& places) {
  std::int64_t elements = 0;
  for (const Place& place : places) elements += place.elements;
  if (elements != operand.span()) fail(Code::unsupported, "these jobs do not merge");
}

}  // namespace

Place BatchWriter::with_descriptor(Place place, const Ticket& ticket) {
  if (place.kind == Place::Kind::file) files.push_back(ticket.files.at(std::exchange(place.id, batch.file_count++)));
  return place;
}

Place BatchWriter::source_of(const Ticket& ticket, int role) {
  Place place = ticket.recipe->inputs[role].place;
  if (place.is_held()) place.id = ticket.inputs[role]->copies.id();
  if (place.kind == Place::Kind::literal) {
    place.id = batch.literals.size();
    batch.literals.push_back(std::get<Literal>(ticket.recipe->job.work.sources[role]));
  }
  return with_descriptor(place, ticket);
}

Place BatchWriter::destination_of(const Ticket& ticket, std::size_t part) {
  Place place = ticket.recipe->outputs[part].place;
  if (place.is_held()) place.id = ticket.outputs[part]->copies.id();
  return with_descriptor(place, ticket);
}

void BatchWriter::add(const Ticket& ticket) {
  Launch& launch = batch.launches.emplace_back(ticket.launch ? *ticket.launch : Launch{});
  launch.program = ticket.program->definitions.id();
  if (ticket.launch) return;
  const Work& work = ticket.recipe->job.work;
  launch.scalars = work.scalars;
  launch.declared_sparse = work.declared_sparse;
  for (int role = 0; role < kRoleCount; ++role) {
    if (work.problem.has(role)) launch.inputs[role] = {source_of(ticket, role)};
  }
  for (std::size_t part = 0; part < ticket.recipe->outputs.size(); ++part)
    launch.outputs.push_back(destination_of(ticket, part));
}

void BatchWriter::add(const Group& group, std::span<Ticket* const> jobs, const Program& program) {
  Launch launch = merged_launch(group, jobs, [&](const Ticket& job, int role) { return source_of(job, role); });
  launch.program = program.definitions.id();
  launch.outputs.reserve(jobs.size());
  for (const Ticket* job : jobs) launch.outputs.push_back(destination_of(*job, 0));
  batch.launches.push_back(std::move(launch));
}

Launch rehearsal_for(const Group& group, int count, const Problem& merged) {
  const std::vector<Ticket*> jobs =
      group.kind == Group::Kind::wide ? group.jobs : std::vector(count, group.jobs.front());
  Id seed = 0;
  Launch launch = merged_launch(group, jobs, [&](const Ticket& job, int role) {
    return Place{Place::Kind::generated,
                 job.recipe->problem().inputs[role]->dtype,
                 {},
                 ++seed,
                 0,
                 job.recipe->inputs[role].place.elements};
  });
  launch.scalars = {.clip = 1};
  for (const Ticket* job : jobs)
    launch.outputs.push_back(
        {Place::Kind::nowhere, merged.out.dtype, {}, 0, 0, job->recipe->outputs[0].place.elements});
  for (int role = 0; role < kRoleCount; ++role) {
    if (merged.has(role)) require_filled(*merged.inputs[role], launch.inputs[role]);
  }
  require_filled(merged.out, launch.outputs);
  return launch;
}

}  // namespace fkq
