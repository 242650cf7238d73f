#include "daemon/worker/lanes.h"

#include <thread>

namespace fkq {
namespace {

/// A plan's first launch loads its code, which can take a thousand times as long as a small job. Such a job runs once
/// more, so that its `device_us` is its own.
constexpr double kWorthWarmingUs = 1000;

/// Runs `action`, and sees to it that the binder's memory outlives whatever was enqueued.
template <class Action>
void with_binder(ServingContext& context, Stream& stream, const Action& action) {
  Binder binder(context, stream);
  try {
    action(binder);
  } catch (...) {
    stream.wait();
    throw;
  }
  stream.wait();
}

void build_plan(Binder& binder, const Launch& launch, Ran& ran) {
  ran.plan_is_stale = true;
  binder.built_program(launch.program);
  ran.plan_is_stale = false;
}

void run_launch(ServingContext& context, Stream& stream, const Launch& launch, const Batch& batch, const Files& files,
                Ran& ran) {
  with_binder(context, stream, [&](Binder& binder) {
    build_plan(binder, launch, ran);
    const BoundLaunch bound = binder.bind(launch, batch.literals, files);
    const bool is_small = floor_us(bound.program->definition.problem, context.device.rates()) < kWorthWarmingUs;
    if (!bound.program->has_run.exchange(true) && is_small) bound.enqueue(stream);
    ran.device_us.push_back(stream.time([&] { bound.enqueue(stream); }));
    bound.confirm(stream);
    binder.send_shared_outputs();
    for (const auto& [place, memory] : binder.outputs()) {
      if (place.is_held()) context.holdings.hold(place.id, memory);
      if (place.kind != Place::Kind::file) continue;
      context.staging.write(memory.get(), place.bytes(), files.at(place.id), place.offset);
    }
  });
}

/// The bytes of every second job's output.
std::string time_and_sample(ServingContext& context, Stream& stream, const Launch& launch, Ran& ran) {
  constexpr int kSamples = 3;
  std::string sampled;
  with_binder(context, stream, [&](Binder& binder) {
    build_plan(binder, launch, ran);
    const BoundLaunch bound = binder.bind(launch);
    for (int sample = 0; sample < kSamples; ++sample)
      ran.device_us.push_back(stream.time([&] { bound.enqueue(stream); }));
    for (std::size_t job = 1; job < binder.outputs().size(); job += 2) {
      const auto& [place, memory] = binder.outputs()[job];
      sampled.resize(sampled.size() + place.bytes());
      stream.download(sampled.data() + sampled.size() - place.bytes(), memory.get(), place.bytes());
    }
  });
  return sampled;
}

void rehearse(ServingContext& context, Stream& stream, Launch launch, Ran& ran) {
  const std::string clean = time_and_sample(context, stream, launch, ran);
  for (std::vector<Place>& places : launch.inputs) {
    for (std::size_t job = 0; job < places.size() && places.size() > 1; job += 2)
      places[job].kind = Place::Kind::not_a_number;
  }
  if (time_and_sample(context, stream, launch, ran) != clean) {
    fail(Code::wrong_result, "one job's values change the output of another");
  }
}

}  // namespace

Lanes::Lanes(ServingContext& context, Channel& channel) : context_(context), channel_(channel) {
  for (int lane = 0; lane < kLaneCount; ++lane) std::thread([this] { serve(); }).detach();
}

void Lanes::add(Batch batch, Files files) {
  const Id id = batch.id;
  add({id, [this, batch = std::move(batch), files = std::move(files)](Stream& stream, Ran& ran) {
         for (const Launch& launch : batch.launches) {
           if (batch.way == Batch::Way::rehearsal) {
             rehearse(context_, stream, launch, ran);
           } else {
             run_launch(context_, stream, launch, batch, files, ran);
           }
         }
       }});
}

void Lanes::add(const Transfer& transfer, File file) {
  add({transfer.id, [this, transfer, file = std::move(file)](Stream& /*stream*/, Ran& /*ran*/) {
         Holdings& holdings = context_.holdings;
         if (transfer.is_upload) {
           Block memory = holdings.blocks().take(transfer.bytes);
           context_.staging.read(file, 0, DType::int8, DType::int8, transfer.bytes, memory.get());
           holdings.hold(transfer.value, std::move(memory));
         } else {
           context_.staging.write(holdings.value(transfer.value).get(), transfer.bytes, file, 0);
         }
       }});
}

void Lanes::add(Task task) {
  const std::scoped_lock lock(mutex_);
  waiting_.push_back(std::move(task));
  arrived_.notify_one();
}

void Lanes::serve() {
  std::unique_ptr<Stream> stream;
  for (;;) {
    std::unique_lock lock(mutex_);
    arrived_.wait(lock, [&] { return !waiting_.empty(); });
    Task task = std::move(waiting_.front());
    waiting_.pop_front();
    lock.unlock();
    perform(std::move(task), stream);
  }
}

void Lanes::perform(Task task, std::unique_ptr<Stream>& stream) {
  Ran ran{.id = task.id};
  try {
    try {
      if (!stream) stream = context_.device.make_stream();
      task.run(*stream, ran);
    } catch (const Error& error) {
      if (error.code() == Code::out_of_memory) context_.holdings.make_room();
      throw;
    }
  } catch (const std::exception& error) {
    channel_.leave_if_fatal(ran.failure.emplace(Failure::of(error)));
  }
  // Once fkqd hears of it, it may seal the files.
  task = {};
  channel_.send(ran);
}

}  // namespace fkq
