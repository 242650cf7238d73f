// Replacing a user's file without ever leaving it half written. Failures are `Code::bad_file`.
#pragma once

#include <string_view>

#include "store/file/file.h"

namespace fkq {

/// Such as /dev/null or a pipe, which is written to as it is.
bool is_stream(const std::filesystem::path& file);

/// Fails if `file` is a folder, is read-only, or lies where no draft can be made.
void require_writable(const std::filesystem::path& file);

/// Fails if writing a file of the format with this extension and these first bytes would destroy one of another. An
/// empty file has none, and a file with that extension is believed unless its contents are plainly something else.
void require_same_format(const std::filesystem::path& file, std::string_view extension, std::string_view magic);

/// The next contents of a file, which nobody sees until they are whole and on disk. A stream gets them at once.
class FileDraft {
 public:
  /// A symbolic link is followed.
  explicit FileDraft(const std::filesystem::path& target);

  void append(std::string_view bytes) const;
  /// Copies a part of another file.
  void append(const File& from, std::int64_t offset, std::int64_t bytes) const;
  /// Flushes the contents, so that only naming them is left to fail.
  void finish() const;
  /// Gives a finished draft the target's name and permissions, and flushes the folder.
  void replace_target();
  /// Likewise where there was no such file. False if there is one by now.
  [[nodiscard]] bool create_target();

 private:
  [[noreturn]] void fail_to_write() const;
  /// A file cannot be renamed until it has a name.
  const std::filesystem::path& own_path();
  void sync_folder() const;

  std::filesystem::path target_;
  bool is_stream_;
  File file_;
  /// Removes the draft unless it was renamed. Null while it has no name.
  std::shared_ptr<const std::filesystem::path> path_;
};

}  // namespace fkq
