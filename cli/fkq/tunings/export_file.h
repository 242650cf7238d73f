// Reading exports, a line at a time.
#pragma once

#include "cli/files/line_reader.h"
#include "kernels/plan/record.h"

namespace fkq {

class ExportFile {
 public:
  /// `-` is standard input.
  explicit ExportFile(const std::string& path);

  /// Nothing at the end. A bad line fails with `Code::bad_file`, naming the file and the line, and the next call goes
  /// on after it.
  std::optional<Record> next();

 private:
  std::optional<Line> next_line();

  std::string name_;
  File file_;
  /// Nothing is read before the first `next`.
  std::optional<LineReader> lines_;
  int line_number_ = 0;
  bool has_records_ = false;
  bool has_ended_ = false;
};

}  // namespace fkq
