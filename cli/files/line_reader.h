// The lines of a file of any size, in bounded memory.
#pragma once

#include <sys/types.h>

#include <optional>
#include <streambuf>
#include <string_view>

#include "kernels/base/text.h"
#include "store/file/file.h"

namespace fkq {

/// The program that packed a file which starts so. Empty for plain text.
std::string_view packer_of(std::string_view opening);

struct Line {
  /// It is `tidied`, and has no line end. It lasts until the next line is read.
  std::string_view text;
  /// The file ends here without a line end, so its writer may have been cut off.
  bool is_open_ended = false;
  /// `text` is only its start.
  bool is_overlong = false;
};

/// Failures are `Code::bad_file`, and do not name the file.
class LineReader {
 public:
  /// A regular file that is packed by xz, gzip, zstd or bzip2 is unpacked.
  explicit LineReader(File file, std::size_t longest_line = 1 << 20);
  LineReader(const LineReader&) = delete;
  LineReader& operator=(const LineReader&) = delete;

  /// The first `longest_line` bytes, until something is taken.
  [[nodiscard]] std::string_view opening() const { return unread_; }
  /// Whether the file is no longer than its opening.
  [[nodiscard]] bool is_short() const { return has_ended_; }

  std::optional<Line> next();
  /// In place of lines: the text as it comes. Empty at the end.
  std::string_view next_piece();

 private:
  ssize_t read_some(char* to, std::size_t most);
  /// Appends to what is unread. False at the end of the file.
  bool fill();

  File file_;
  std::unique_ptr<std::streambuf> unpacked_;
  std::string buffer_;
  std::string_view unread_;
  bool has_ended_ = false;
  char line_end_ = '\n';
  bool is_in_overlong_line_ = false;
};

}  // namespace fkq
