#include "daemon/worker/replays.h"

#include <algorithm>

namespace fkq {
namespace {

constexpr std::size_t kRememberedSequences = 256;
constexpr std::size_t kFewestLaunches = 3;
/// Longer lists of copies come from crowds of jobs, which do not recur.
constexpr std::size_t kMostCopies = 32;
constexpr int kTrials = 4;

template <class Value>
void append(std::string& bytes, std::span<const Value> values) {
  bytes.append(reinterpret_cast<const char*>(values.data()), values.size_bytes());
}

/// Empty for launches that are not worth remembering.
std::string signature_of(const std::vector<BoundLaunch>& launches) {
  std::string bytes;
  if (launches.size() < kFewestLaunches) return bytes;
  for (const BoundLaunch& launch : launches) {
    if (launch.gathers.size() > kMostCopies) return {};
    const Arguments& arguments = launch.arguments;
    append<Id>(bytes,
               std::array<Id, 3>{launch.program->definition.program, launch.gathers.size(), launch.scatters.size()});
    append<const void*>(bytes, arguments.inputs);
    append<void*>(bytes, std::array{arguments.workspace, arguments.prepared});
    append<Scalars>(bytes, {&arguments.scalars, 1});
    append<void*>(bytes, launch.outputs);
    append<Copy>(bytes, launch.gathers);
    append<Copy>(bytes, launch.scatters);
  }
  return bytes;
}

void enqueue_all(Stream& stream, const std::vector<BoundLaunch>& launches) {
  for (const BoundLaunch& launch : launches) launch.enqueue(stream);
}

}  // namespace

void Replays::Run::note_time(double microseconds) const {
  if (!sequence) return;
  double& best = was_replayed ? sequence->replayed_us : sequence->direct_us;
  best = std::min(best, microseconds);
}

Replays::Replays(Stream& stream) : stream_(stream), sequences_(kRememberedSequences) {}

bool Replays::should_replay(Sequence& sequence, const std::vector<BoundLaunch>& launches) const {
  if (sequence.runs >= 2 * kTrials) return sequence.replayed_us < sequence.direct_us;
  if (++sequence.runs <= kTrials || !sequence.is_recordable) return false;
  try {
    if (!sequence.recording)
      sequence.recording = stream_.record([&stream = stream_, launches] { enqueue_all(stream, launches); });
  } catch (const Error& error) {
    if (error.code() == Code::device_fault) throw;
    if (error.code() == Code::out_of_memory) {
      sequence.runs = 0;
      return false;
    }
    sequence.is_recordable = false;
  }
  return sequence.is_recordable;
}

Replays::Run Replays::enqueue(const std::vector<BoundLaunch>& launches, Interval& interval) {
  Run run;
  if (const std::string signature = signature_of(launches); !signature.empty()) {
    const auto* known = sequences_.find(signature);
    run.sequence = known != nullptr ? *known : sequences_.put(signature, std::make_shared<Sequence>());
    run.was_replayed = should_replay(*run.sequence, launches);
  }
  interval.begin();
  if (run.was_replayed) {
    run.sequence->recording();
  } else {
    enqueue_all(stream_, launches);
  }
  return run;
}

}  // namespace fkq
