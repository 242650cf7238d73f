// The lines of a file of any size, in bounded memory.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string_view>

#include "store/file/file.h"

namespace fkq {

struct Line {
  /// Without its line end and the blanks round it. It lasts until the next line is read.
  std::string_view text;
  /// The file ends here without a line end, so its writer may have been cut off.
  bool is_open_ended = false;
  /// `text` is only its start.
  bool is_overlong = false;
};

/// Without the blanks round it, and without the BOM that files joined by `cat` have in their midst.
std::string_view tidied(std::string_view text);

/// Failures are `Code::bad_file`, and do not name the file.
class LineReader {
 public:
  /// `-` is standard input. A file packed by xz, gzip, zstd or bzip2 is unpacked by that program.
  explicit LineReader(const std::string& path);
  LineReader(const LineReader&) = delete;
  LineReader& operator=(const LineReader&) = delete;
  ~LineReader();

  /// The first MiB, until something is taken.
  [[nodiscard]] std::string_view opening() const { return unread_; }
  /// Whether the file is no longer than its opening.
  [[nodiscard]] bool is_short() const { return has_ended_; }

  std::optional<Line> next();
  /// In place of lines: the text as it comes. Empty at the end.
  std::string_view next_piece();

  /// Unlike a pipe, it lies in a folder.
  [[nodiscard]] bool is_regular() const { return is_regular_; }

 private:
  void unpack_with(std::string_view program);
  /// Appends to what is unread. False at the end of the file.
  bool fill();
  void finish_unpacking();

  File file_;
  bool is_regular_ = false;
  std::string_view unpacker_;
  pid_t unpacker_pid_ = 0;
  std::string buffer_;
  std::string_view unread_;
  bool has_ended_ = false;
  char line_end_ = '\n';
  bool is_in_overlong_line_ = false;
};

}  // namespace fkq
