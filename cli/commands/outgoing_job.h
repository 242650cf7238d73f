// A job between a user's file and the socket. The daemon opens no path, so files become descriptors here.
#pragma once

#include <functional>

#include "cli/files/tensor_file.h"
#include "kernels/problem/job.h"
#include "kernels/problem/json.h"

namespace fkq {

class OutgoingJob {
 public:
  /// Called with each input file before it is opened.
  using BeforeReading = std::function<void(const std::filesystem::path&)>;

  /// Relative paths start at `folder`. With `wants_values`, the result comes back even if the job has no `out`.
  OutgoingJob(const json::value& given, std::filesystem::path folder, bool wants_values,
              const BeforeReading& before_reading);

  [[nodiscard]] const json::object& request() const { return request_; }
  [[nodiscard]] const Files& files() const { return files_; }
  [[nodiscard]] const Job& job() const { return job_; }

  /// These are for a job that is done: one tensor for each output part, and writing them all to their files.
  [[nodiscard]] std::vector<StoredTensor> results() const;
  void save_outputs();

 private:
  void attach_input(json::value& tensor, const BeforeReading& before_reading);
  void attach_output(json::value& tensor);
  void attach_destination(json::value& tensor);

  std::filesystem::path folder_;
  json::object request_;
  Files files_;
  std::vector<PendingOutput> outputs_;
  Job job_;
};

/// The files that a job's `out` names, `resolved`, even if the job is otherwise not valid.
std::vector<std::filesystem::path> output_files(const json::value& given, const std::filesystem::path& folder);

}  // namespace fkq
