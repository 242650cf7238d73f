#include "daemon/worker/holdings.h"

#include <algorithm>
#include <thread>

namespace fkq {
namespace {

constexpr std::size_t kMostDerivedPerValue = 8;

template <class Map>
auto& held_in(Map& map, Id id) {
  const auto found = map.find(id);
  if (found == map.end()) fail(Code::lost_input, "the worker does not hold an input of this job");
  return found->second;
}

}  // namespace

void Holdings::define(Define definition) {
  const auto program = std::make_shared<HeldProgram>();
  program->parts = output_parts(definition.problem);
  program->definition = std::move(definition);
  const std::scoped_lock lock(mutex_);
  programs_[program->definition.program] = program;
}

void Holdings::share(Id region, File file) {
  const std::scoped_lock lock(mutex_);
  (regions_[region] = std::make_shared<Region>())->file = std::move(file);
}

void Holdings::hold(Id value, Block memory) {
  const std::scoped_lock lock(mutex_);
  values_[value] = {std::move(memory)};
}

void Holdings::release(std::span<const Id> ids) {
  const std::scoped_lock lock(mutex_);
  for (const Id id : ids) {
    if (values_.erase(id) > 0 || programs_.erase(id) > 0) continue;
    // Unpinning takes milliseconds, which express jobs should not wait for.
    if (const auto found = regions_.find(id); found != regions_.end()) {
      std::thread([last = std::move(found->second)] {}).detach();
      regions_.erase(found);
    }
  }
}

std::shared_ptr<HeldProgram> Holdings::program(Id id) {
  const std::scoped_lock lock(mutex_);
  return held_in(programs_, id);
}

Block Holdings::value(Id id) {
  const std::scoped_lock lock(mutex_);
  return held_in(values_, id).memory;
}

std::shared_ptr<std::byte> Holdings::region(Id id, Stream& stream) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Region> region = held_in(regions_, id);
  lock.unlock();
  const std::scoped_lock mapping(region->mutex);
  if (!region->start) {
    auto start = region->file.map();
    region->pin = stream.pin(start.get(), region->file.size());
    region->start = std::move(start);
  }
  return {region, region->start.get()};
}

Block Holdings::derived(Id owner, const std::vector<Id>& key, const std::function<Block()>& make) {
  std::unique_lock lock(mutex_);
  auto* kept = &held_in(values_, owner).derived;
  if (const auto found = std::ranges::find(*kept, key, [](auto& entry) -> auto& { return entry.first; });
      found != kept->end()) {
    std::rotate(kept->begin(), found, found + 1);
    return kept->front().second;
  }
  lock.unlock();
  Block made = make();
  lock.lock();
  kept = &held_in(values_, owner).derived;
  kept->emplace(kept->begin(), key, made);
  if (kept->size() > kMostDerivedPerValue) kept->pop_back();
  return made;
}

void Holdings::make_room() {
  {
    const std::scoped_lock lock(mutex_);
    for (auto& [id, value] : values_) value.derived.clear();
  }
  blocks_.clear();
}

}  // namespace fkq
