// A text of any length, of which only the part that is being read is in memory.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "store/file/file.h"

namespace fkq {

/// Gives the next piece of a text, which lasts until the next call. Empty at the end.
using ReadPiece = std::function<std::string_view()>;

/// From the file's present position.
ReadPiece pieces_of(File file);
/// `text` must outlast the reading.
ReadPiece pieces_of(std::string_view text);

/// Offsets count from the start of the text, in which every line end has become a line feed. Reading fails with
/// `Code::bad_file` at a zero byte.
class TextWindow {
 public:
  /// It holds `capacity` bytes from the last `forget_before` on. Reading further forgets those, after showing them to
  /// `on_overflow`.
  TextWindow(ReadPiece read, std::size_t capacity, std::function<void(std::string_view)> on_overflow);

  /// 0 beyond the end.
  char operator[](std::size_t at);
  bool has_at(std::size_t at, std::string_view word);
  /// The first of `marks` from `at` on; or else the text's end or `limit`, whichever comes first.
  std::size_t find(std::size_t at, const char* marks, std::size_t limit);

  /// These two leave out what has been forgotten. A slice lasts until more is read.
  [[nodiscard]] std::string_view slice(std::size_t from, std::size_t to) const;
  /// Turns all but line ends into spaces.
  void blank(std::size_t from, std::size_t to);

  void forget_before(std::size_t at);
  /// Counted from 1. `at` has been read, and not forgotten.
  int line_of(std::size_t at);

 private:
  [[nodiscard]] std::size_t end() const { return start_ + text_.size(); }
  /// False at the end of the text.
  bool read_more();
  void append(std::string_view piece);

  ReadPiece read_;
  std::size_t capacity_;
  std::function<void(std::string_view)> on_overflow_;
  std::string text_;
  /// The offsets of `text_`, and of its first byte that is still wanted.
  std::size_t start_ = 0;
  std::size_t kept_ = 0;
  /// The offset whose line was last asked for, and that line.
  std::size_t counted_ = 0;
  int counted_line_ = 1;
  bool follows_carriage_return_ = false;
  bool has_ended_ = false;
};

}  // namespace fkq
