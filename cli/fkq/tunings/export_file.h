// Reading exports, a line at a time.
#pragma once

#include "kernels/plan/record.h"
#include "store/file/file.h"

namespace fkq {

class ExportFile {
 public:
  /// `-` is standard input.
  explicit ExportFile(const std::string& path);

  /// Nothing at the end. A bad line fails with `Code::bad_file`, naming the file and the line, and the next call goes
  /// on after it.
  std::optional<Record> next();

 private:
  /// Of an overlong line, only enough to tell that it is.
  std::optional<std::string> next_line();

  std::string name_;
  File file_;
  std::string buffer_;
  std::size_t taken_ = 0;
  int line_number_ = 0;
  bool has_records_ = false;
  bool has_ended_ = false;
};

}  // namespace fkq
