// Times stored plans afresh, exactly as torch_baseline.py times PyTorch. Reads the lines of `fkq tunings list --json`,
// and writes a time in microseconds for each. Its arguments are the plugins that the plans need.
#include <algorithm>
#include <cmath>
#include <iostream>
#include <thread>

#include "daemon/system/plugin_file.h"
#include "kernels/base/error.h"
#include "kernels/base/json.h"
#include "kernels/cuda/cuda_device.h"
#include "kernels/job/job.h"
#include "kernels/plugin/plugged_device.h"
#include "kernels/runtime/built_plan.h"
#include "kernels/tune/finals.h"
#include "kernels/tune/stopwatch.h"

namespace fkq {
namespace {

constexpr int kMostOperandSets = 512;
constexpr double kSampleUs = 2000;
constexpr double kHeatsTheCardUs = 10;
constexpr std::chrono::milliseconds kRest{50};

double time_us(const Device& device, Stream& stream, const json::value& record) {
  const Problem problem = parse_job(record.at("job")).work.problem;
  // The peer leaves the card idle for longer than this between two jobs, while Python and its allocator work. Without
  // a rest, each large product here would start at the lower clock to which the last one's power draw led.
  if (arithmetic_us(problem, device.rates()) > kHeatsTheCardUs) std::this_thread::sleep_for(kRest);
  const BuiltPlan plan(device, stream, problem, choice_from_json(record).plan);
  const int sets = std::clamp(Stopwatch::sets_to_outgrow_cache(problem, device.rates()), 2, kMostOperandSets);
  Stopwatch stopwatch(stream, problem, sets);
  {
    const Buffer workspace = stream.allocate(plan.workspace_bytes());
    Arguments arguments = stopwatch.first_set().arguments();
    arguments.workspace = workspace.get();
    const Buffer prepared = stream.allocate(plan.prepared_bytes());
    arguments.prepared = prepared.get();
    plan.prepare(stream, arguments);
    plan.launch(stream, arguments);
  }
  const auto series = stopwatch.series(plan, sets);

  const auto replay_us = [&](int replays) {
    return stream.time([&] {
      for (int replay = 0; replay < replays; ++replay) series.replay();
    });
  };
  const double once = replay_us(1);
  const int replays = static_cast<int>(std::ceil(kSampleUs / once));
  std::vector<double> samples(once > 20e3 ? 3 : 9);
  for (double& sample : samples) sample = replay_us(replays) / replays / sets;
  return summarise(samples, 0).median_us;
}

void time_plans(std::span<char*> plugins) {
  std::vector<DeclaredFamily> families;
  for (const char* path : plugins)
    std::ranges::move(load_plugin(path, PluginFile::read(path).stamp), std::back_inserter(families));
  PluggedDevice device(cuda::open_device(0));
  device.use(families);
  const auto stream = device.make_stream();
  for (std::string line; std::getline(std::cin, line);)
    fmt::print("{:.2f}\n", time_us(device, *stream, parse_json(line)));
}

}  // namespace
}  // namespace fkq

int main(int count, char** words) try {
  fkq::time_plans(std::span(words, count).subspan(1));
} catch (const std::exception& error) {
  std::cerr << "fkq-time-plans: " << error.what() << '\n';
  return 1;
}
