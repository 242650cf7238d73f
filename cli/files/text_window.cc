#include "cli/files/text_window.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "cli/files/line_reader.h"

namespace fkq {
namespace {

constexpr std::size_t kTextPieceBytes = 64 << 10;
/// This much outlasts an overflow, so that a reader may look back a little.
constexpr std::size_t kOverlapBytes = 4096;

}  // namespace

ReadPiece pieces_of(File file) {
  return [file = std::move(file), piece = std::string(kTextPieceBytes, '\0')]() mutable {
    const ssize_t count = TEMP_FAILURE_RETRY(read(file.get(), piece.data(), piece.size()));
    if (count < 0) fail_with_errno(Code::bad_file, "cannot read it");
    return std::string_view(piece.data(), count);
  };
}

ReadPiece pieces_of(std::string_view text) {
  return [text]() mutable {
    const std::string_view piece = text.substr(0, kTextPieceBytes);
    text.remove_prefix(piece.size());
    return piece;
  };
}

TextWindow::TextWindow(ReadPiece read, std::size_t capacity, std::function<void(std::string_view)> on_overflow)
    : read_(std::move(read)), capacity_(capacity), on_overflow_(std::move(on_overflow)) {}

char TextWindow::operator[](std::size_t at) {
  while (at >= end()) {
    if (!read_more()) return '\0';
  }
  return text_[at - start_];
}

bool TextWindow::has_at(std::size_t at, std::string_view word) {
  return std::ranges::all_of(word, [&](char letter) { return (*this)[at++] == letter; });
}

std::size_t TextWindow::find(std::size_t at, const char* marks, std::size_t limit) {
  while (at < limit && (*this)[at] != '\0') {
    at += std::strcspn(&text_[at - start_], marks);
    if (at < end()) break;
  }
  return std::min(at, limit);
}

std::string_view TextWindow::slice(std::size_t from, std::size_t to) const {
  from = std::clamp(from, kept_, to);
  return std::string_view(text_).substr(from - start_, to - from);
}

void TextWindow::blank(std::size_t from, std::size_t to) {
  for (std::size_t at = std::max(from, kept_); at < to; ++at) {
    if (char& letter = text_[at - start_]; letter != '\n') letter = ' ';
  }
}

int TextWindow::line_of(std::size_t at) {
  const std::string_view between = slice(std::min(at, counted_), std::max(at, counted_));
  for (std::size_t next = 0; (next = between.find('\n', next)) != std::string_view::npos; ++next)
    counted_line_ += at > counted_ ? 1 : -1;
  counted_ = at;
  return counted_line_;
}

void TextWindow::forget_before(std::size_t at) {
  line_of(at);
  kept_ = at;
}

bool TextWindow::read_more() {
  if (has_ended_) return false;
  if (end() - kept_ > capacity_ + kOverlapBytes) {
    on_overflow_(slice(kept_, end()));
    forget_before(end() - kOverlapBytes);
  }
  if (kept_ - start_ >= text_.size() / 2) {
    text_.erase(0, kept_ - start_);
    start_ = kept_;
  }
  const std::string_view piece = read_();
  if (const std::string_view packer = packer_of(piece); end() == 0 && !packer.empty())
    fail(Code::bad_file, "it is packed: pipe it through `{} -dc`", packer);
  if (piece.find('\0') != std::string_view::npos) {
    if (end() == 0 && piece.starts_with("\x93NUMPY")) fail(Code::bad_file, "this is a tensor, not a job file");
    fail(Code::bad_file, "it holds zero bytes, so it is UTF-16 or not text at all: save it as UTF-8");
  }
  append(piece);
  has_ended_ = piece.empty();
  return !has_ended_;
}

void TextWindow::append(std::string_view piece) {
  while (!piece.empty()) {
    if (follows_carriage_return_ && piece.starts_with('\n')) piece.remove_prefix(1);
    const std::size_t length = std::min(piece.find('\r'), piece.size());
    text_.append(piece.substr(0, length));
    follows_carriage_return_ = length < piece.size();
    if (follows_carriage_return_) text_ += '\n';
    piece.remove_prefix(std::min(length + 1, piece.size()));
  }
}

}  // namespace fkq
