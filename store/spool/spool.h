// Detached jobs and their results, as files.
#pragma once

#include "kernels/base/json.h"
#include "store/file/file.h"

namespace fkq {

/// Format 1, which each file states. A job is the file ID-UID.job, and its result ID-UID.result. Both hold tensors,
/// then a JSON object that describes them, then that object's length and the XXH3 of all before it, in 8 bytes each,
/// little-endian. Each is written as ID-UID.draft and renamed once it is on disk, so it is whole or absent. Thread-safe
/// for different jobs. Failures are `Code::store_fault`, or `Damage`.
class Spool {
 public:
  static constexpr int kFormat = 1;

  enum class Kind : std::uint8_t { job, result, draft };
  struct Label {
    std::int64_t id = 0;
    std::uint32_t uid = 0;
  };
  struct Found {
    Label label;
    Kind kind = Kind::job;
    std::int64_t bytes = 0;
    /// Seconds since 1970.
    std::int64_t written_at = 0;
  };
  struct Opened {
    /// For reading only.
    File file;
    json::object description;
  };

  /// Removes the drafts that a crash left.
  explicit Spool(std::filesystem::path folder);

  [[nodiscard]] std::vector<Found> list() const;
  /// An empty file, for tensors.
  [[nodiscard]] File draft(const Label& label) const;
  /// Ends the draft after `tensor_bytes`, and makes it the job or its result.
  void publish(const Label& label, Kind kind, const File& draft, std::int64_t tensor_bytes,
               json::object description) const;
  [[nodiscard]] Opened open(const Label& label, Kind kind) const;
  /// Reads the whole file, and fails with `Damage` if its checksum is wrong.
  static void verify(const Opened& opened);
  void remove(const Label& label, Kind kind) const;
  [[nodiscard]] std::filesystem::path path(const Label& label, Kind kind) const;

 private:
  std::filesystem::path folder_;
};

}  // namespace fkq
