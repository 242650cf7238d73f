// Where a process finds the choices that were made before it, and leaves its own.
#pragma once

#include <unordered_map>

#include "kernels/plan/record.h"
#include "store/file/file.h"

namespace fkq {

/// Not thread-safe.
class Choices {
 public:
  /// Fails with `Code::bad_file`, and adds nothing, if any line is no choice.
  void read_export(const std::filesystem::path& path);
  /// With an empty `socket`, the one that `fkq` would use.
  void use_daemon(const std::string& socket);
  void keep_in(const std::filesystem::path& path);

  struct Found {
    /// In any environment.
    std::vector<Record> records;
    /// Why there may be more.
    std::string trouble;
  };
  Found find(const Problem& problem);
  /// A daemon is offered it too, and takes it from an administrator. Returns why it will not outlive the process.
  std::string keep(const Record& record, bool offers_to_daemon);

 private:
  void read_what_was_kept();
  void append_to_kept(const std::string& line) const;

  /// By key. A line is made into a record only when it is needed.
  std::unordered_multimap<std::string, std::string> lines_;
  std::optional<std::string> socket_;
  std::filesystem::path kept_;
  std::int64_t kept_bytes_read_ = 0;
  /// It ends there, unless the file has been replaced.
  std::string last_kept_line_;
};

}  // namespace fkq
