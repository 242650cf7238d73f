// Job files as people have them.
#pragma once

#include <optional>
#include <string_view>

#include "cli/files/text_window.h"
#include "kernels/plan/result.h"

namespace fkq {

struct JobEntry {
  json::value job;
  /// Why `job` holds no more than the outputs that the entry seems to name.
  std::optional<Failure> failure;
  int line = 0;
  /// The length of its text.
  std::size_t bytes = 0;
};

/// Takes one object, an array, JSON Lines, or objects one after another; with a BOM, CRLF, trailing commas, and
/// comments after `#`, after `//` or in `/* */`. Its memory does not grow with the file.
class JobReader {
 public:
  explicit JobReader(ReadPiece read);
  JobReader(const JobReader&) = delete;
  JobReader& operator=(const JobReader&) = delete;

  /// Nothing at the end. An entry that is not JSON, or is too long, fails alone. The call fails with `Code::bad_file`
  /// once it is plain that the whole is no job file: it is not text, no entry is JSON, it starts with a great many that
  /// are nothing like jobs, or an array or a comment is never closed.
  std::optional<JobEntry> next();
  /// Whether any entry so far was an object, be it too long.
  [[nodiscard]] bool has_objects() const { return has_objects_; }

 private:
  static constexpr std::size_t kNoLimit = std::string::npos;

  // These take and give offsets in the text, and look no further than `limit`.
  std::size_t end_of_string(std::size_t at, std::size_t limit);
  std::size_t skip_comment(std::size_t at, std::size_t limit);
  std::size_t next_mark(std::size_t at, std::string_view marks, std::size_t limit = kNoLimit);
  std::size_t end_of_element(std::size_t at);
  std::size_t end_of_object(std::size_t at, std::size_t limit);
  std::size_t end_of_entry(std::size_t at);
  std::optional<std::size_t> end_of_nested_object(std::size_t at);

  JobEntry read_entry();
  void parse(JobEntry& entry, std::size_t start);
  void salvage_overlong(std::string_view text);
  void require_job_file(const JobEntry& entry);

  TextWindow text_;
  std::size_t at_ = 0;
  /// 0 outside an array.
  int open_array_line_ = 0;
  /// What the overlong entry that is being passed over seems to write.
  json::value overlong_outputs_;
  std::size_t entries_ = 0;
  std::optional<Failure> first_failure_;
  bool has_json_ = false;
  bool has_objects_ = false;
  bool has_likely_job_ = false;
};

/// Whether some of the text is likely to be a job, be it broken or cut off.
bool resembles_job(std::string_view text);

}  // namespace fkq
