#include "daemon/worker/lanes.h"

#include <cmath>

#include "daemon/worker/staging.h"

namespace fkq {
namespace {

constexpr std::size_t kCachedPlans = 1024;
/// A plan's first launch loads its code, which can take a thousand times as long as a small job. Such a job runs once
/// more, so that its `device_us` is its own.
constexpr double kWorthWarmingUs = 1000;

}  // namespace

Lanes::Lanes(Device& device, Channel& channel, int count)
    : device_(device), channel_(channel), plans_(device, kCachedPlans) {
  for (int lane = 0; lane < count; ++lane) std::thread([this] { serve(); }).detach();
}

void Lanes::add(Run run, Files files) {
  const std::scoped_lock lock(mutex_);
  waiting_.emplace_back(std::move(run), std::move(files));
  arrived_.notify_one();
}

void Lanes::serve() {
  std::unique_ptr<Stream> stream;
  for (;;) {
    std::unique_lock lock(mutex_);
    arrived_.wait(lock, [&] { return !waiting_.empty(); });
    const auto [run, files] = std::move(waiting_.front());
    waiting_.pop_front();
    lock.unlock();

    Ran ran{.id = run.id};
    try {
      if (!stream) stream = device_.make_stream();
      execute(*stream, run, files, ran);
    } catch (const std::exception& error) {
      ran.failure = Failure::of(error);
    }
    try {
      // This gives the job's memory back, and shows whether a library's complaint was in truth a lost device.
      if (stream) stream->wait();
    } catch (const std::exception& error) {
      ran.failure = Failure::of(error);
    }
    if (ran.failure) channel_.leave_if_fatal(*ran.failure);
    channel_.send(ran);
  }
}

void Lanes::execute(Stream& stream, const Run& run, const Files& files, Ran& ran) {
  const Problem& problem = run.work.problem;
  ran.plan_is_stale = true;
  const auto [plan, is_new] = plans_.get(stream, problem, run.plan);
  ran.plan_is_stale = false;

  std::vector<Buffer> memory;
  Arguments arguments{.scalars = run.work.scalars};
  for (int role = 0; role < kRoleCount; ++role) {
    if (problem.has(role))
      arguments.inputs[role] = memory.emplace_back(stage_input(stream, run.work, role, files)).get();
  }
  const auto parts = output_parts(problem);
  std::vector<Buffer> outputs;
  std::vector<void*> output_pointers;
  output_pointers.reserve(parts.size());
  for (const OutputPart& part : parts)
    output_pointers.push_back(outputs.emplace_back(stream.allocate(part.operand.bytes())).get());
  arguments.outputs = output_pointers;
  arguments.workspace = memory.emplace_back(stream.allocate(plan->workspace_bytes())).get();
  arguments.prepared = memory.emplace_back(stream.allocate(plan->prepared_bytes())).get();

  const Kernel& kernel = *plan;
  kernel.prepare(stream, arguments);
  if (is_new && floor_us(problem, device_.rates()) < kWorthWarmingUs) kernel.launch(stream, arguments);
  ran.device_us = std::round(100 * stream.time([&] { kernel.launch(stream, arguments); })) / 100;
  for (std::size_t part = 0; part < run.work.destinations.size(); ++part) {
    deliver_output(stream, outputs[part], parts[part].operand.bytes(), files.at(run.work.destinations[part]));
  }
}

}  // namespace fkq
