// The jobs of one `fkq submit`.
#pragma once

#include <deque>

#include "cli/files/job_file.h"

namespace fkq {

struct ListedJob {
  JobEntry entry;
  /// Where its relative paths start.
  std::filesystem::path folder;
  /// Such as "jobs.jsonl:3". Empty for flags.
  std::string where;
};

/// A string, or null.
json::value name_in(const json::value& job);

/// No job runs unless all the files can be read, and they may be larger than memory. So each is read twice: once as it
/// is added, and again as its jobs are taken. What comes from a pipe is kept in a temporary file meanwhile.
class JobList {
 public:
  /// `-` is standard input. Fails if it is no job file, without naming it.
  void add_file(const std::string& path);
  void add_job(const json::object& job);

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] const std::string& longest_name() const { return longest_name_; }
  /// Call it `size()` times. Fails if a file has lost jobs since it was added.
  ListedJob take();

 private:
  struct Source {
    std::string name;
    std::filesystem::path folder;
    /// Without one, the file is opened again by its name, since there may be more files than descriptors.
    File copy;
    std::size_t jobs = 0;
  };

  void survey(Source& source, ReadPiece read);

  /// A job from flags.
  std::optional<json::object> given_;
  std::deque<Source> sources_;
  /// Of the first source.
  std::optional<JobReader> reader_;
  std::size_t size_ = 0;
  std::string longest_name_;
};

}  // namespace fkq
