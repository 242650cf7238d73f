#include "daemon/jobs/footprint.h"

#include <algorithm>

#include "daemon/jobs/ticket.h"

namespace fkq {

Footprint::Footprint(Ticket& ticket, ClientMemories& memories) : ticket_(ticket) {
  const Recipe& recipe = *ticket.recipe;
  for (int role = 0; role < kRoleCount; ++role) add(recipe.inputs[role].place, role, memories);
  for (const Recipe::Output& output : recipe.outputs) add(output.place, std::nullopt, memories);
  for (Use& use : uses_) use.handle = use.open_ranges().add(use.range, ticket);
}

void Footprint::add(const Place& place, std::optional<int> role, ClientMemories& memories) {
  if (place.kind != Place::Kind::shared && place.kind != Place::Kind::file) return;
  Use use{.range = {place.offset}, .role = role};
  const bool overflows = __builtin_add_overflow(place.offset, place.bytes(), &use.range.end);
  if (overflows || place.elements == 0) return;
  if (place.kind == Place::Kind::shared) {
    const auto number_of = [](const RegionPtr& region) { return region->mappings.id(); };
    const RegionPtr& region = *std::ranges::find(ticket_.recipe->regions, place.id, number_of);
    use.file = &region->file;
    use.memory = region->memory;
  } else if (place.id < ticket_.files.size()) {
    use.file = &ticket_.files[place.id];
    use.memory = memories.of(ticket_.uid, *use.file);
  }
  if (use.memory) uses_.push_back(std::move(use));
}

bool Footprint::is_clear() {
  if (is_clear_) return true;
  Ticket* earlier = nullptr;
  for (const Use& use : uses_) {
    earlier = use.memory->writes.latest_before(ticket_.serial, use.range, earlier);
    if (!use.role) earlier = use.memory->reads.latest_before(ticket_.serial, use.range, earlier);
  }
  if (earlier != nullptr) {
    earlier->footprint->waiters_.emplace_back(&ticket_);
    return false;
  }
  for (const Use& use : uses_) {
    if (!use.role) continue;
    const std::string why = use.memory->unwritten.objection(*use.file, use.range, ticket_.serial);
    if (!why.empty()) {
      fail(Code::lost_input, "{} has no value: {}, and its bytes have not changed since",
           role_name(ticket_.recipe->problem().op, *use.role), why);
    }
  }
  is_clear_ = true;
  return true;
}

void Footprint::end(const std::string& why_unwritten) {
  for (const Use& use : uses_) {
    use.open_ranges().remove(use.handle);
    if (use.role) continue;
    if (why_unwritten.empty()) {
      use.memory->unwritten.note_written(*use.file, use.range, ticket_.serial);
    } else {
      use.memory->unwritten.add(*use.file, use.range, ticket_.serial, why_unwritten);
    }
  }
  for (const LocalPtr<Waiter>& waiter : std::exchange(waiters_, {})) waiter->wake();
}

}  // namespace fkq
