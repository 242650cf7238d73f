// Job files and jobs. Any text is either refused with an `Error`, or gives a job whose shareable line has its key.
#include "kernels/job/job.h"

#include "cli/files/job_file.h"
#include "kernels/problem/key.h"

namespace fkq {
namespace {

void try_job(const json::value& value) {
  static_cast<void>(resident_names(value));
  std::optional<Job> job;
  try {
    job = parse_job(
        value, [](const std::string& name) { return TensorForm{DType::fp16, {4, std::ssize(name)}, name[0] == 'w'}; });
  } catch (const Error&) {
    return;
  }
  const Problem& problem = job->work.problem;
  const bool is_sound = problem.bytes() >= 0 && !describe(problem).empty() &&
                        key_of(parse_job(parse_json(job->line)).work.problem) == key_of(problem);
  if (!is_sound) std::abort();
}

std::optional<JobEntry> next_entry(JobReader& reader) try { return reader.next(); } catch (const Error&) {
  return std::nullopt;
}

}  // namespace
}  // namespace fkq

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  fkq::JobReader reader(fkq::pieces_of(std::string_view(data, size)));
  while (const auto entry = fkq::next_entry(reader)) fkq::try_job(entry->job);
  return 0;
}
