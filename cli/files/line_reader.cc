#include "cli/files/line_reader.h"

#include <unistd.h>
#include <zstd.h>
#include <zstd_errors.h>

#include <cstring>
#include <utility>

#include <boost/iostreams/concepts.hpp>
#include <boost/iostreams/device/file_descriptor.hpp>
#include <boost/iostreams/filter/bzip2.hpp>
#include <boost/iostreams/filter/gzip.hpp>
#include <boost/iostreams/filter/lzma.hpp>
#include <boost/iostreams/filtering_streambuf.hpp>
#include <boost/iostreams/stream_buffer.hpp>

namespace fkq {
namespace {

namespace io = boost::iostreams;

constexpr const char* kDamagedPacking = "cannot unpack it: it is damaged or cut off";

/// Boost's own filter takes a zstd file that is cut off for a whole one.
class ZstdSource : public io::source {
 public:
  explicit ZstdSource(const File& file) : packed_(file.get(), io::never_close_handle) {}

  std::streamsize read(char* to, std::streamsize most) {
    ZSTD_outBuffer output = {to, static_cast<std::size_t>(most), 0};
    while (output.pos == 0) {
      if (used_ == filled_) refill();
      if (filled_ == 0 && !is_in_frame_) return -1;
      ZSTD_inBuffer input = {buffer_.data(), filled_, used_};
      const std::size_t wanted = ZSTD_decompressStream(context_.get(), &output, &input);
      if (ZSTD_getErrorCode(wanted) == ZSTD_error_frameParameter_windowTooLarge)
        fail(Code::bad_file, "unpacking it would take too much memory: pipe it through `zstd -dc --long=31`");
      if (ZSTD_isError(wanted) != 0 || (filled_ == 0 && output.pos == 0)) throw std::ios_base::failure(kDamagedPacking);
      used_ = input.pos;
      is_in_frame_ = wanted > 0;
    }
    return static_cast<std::streamsize>(output.pos);
  }

 private:
  void refill() {
    filled_ = std::max<std::streamsize>(packed_.read(buffer_.data(), std::ssize(buffer_)), 0);
    used_ = 0;
  }

  io::file_descriptor_source packed_;
  std::shared_ptr<ZSTD_DCtx> context_{ZSTD_createDCtx(), ZSTD_freeDCtx};
  std::string buffer_ = std::string(ZSTD_DStreamInSize(), '\0');
  std::size_t filled_ = 0;
  std::size_t used_ = 0;
  bool is_in_frame_ = false;
};

/// Null for plain text.
std::unique_ptr<std::streambuf> unpacked(const File& file) {
  const std::string_view packer = packer_of(file.read_at(0, std::min<std::int64_t>(file.size(), 8)));
  if (packer.empty()) return nullptr;
  if (packer == "zstd") return std::make_unique<io::stream_buffer<ZstdSource>>(ZstdSource(file));
  auto text = std::make_unique<io::filtering_istreambuf>();
  if (packer == "xz") text->push(io::lzma_decompressor());
  if (packer == "gzip") text->push(io::gzip_decompressor());
  if (packer == "bzip2") text->push(io::bzip2_decompressor());
  text->push(io::file_descriptor_source(file.get(), io::never_close_handle));
  return text;
}

}  // namespace

std::string_view packer_of(std::string_view opening) {
  if (opening.starts_with("\3757zXZ")) return "xz";
  if (opening.starts_with("\x1f\x8b")) return "gzip";
  // pzstd starts with a frame that readers skip.
  if (opening.starts_with("\x28\xb5\x2f\xfd") || opening.starts_with("\x50\x2a\x4d\x18")) return "zstd";
  return opening.starts_with("BZh") ? "bzip2" : "";
}

LineReader::LineReader(File file, std::size_t longest_line)
    : file_(std::move(file)),
      unpacked_(file_.is_regular() ? unpacked(file_) : nullptr),
      buffer_(longest_line, '\0'),
      unread_(std::string_view(buffer_).substr(0, 0)) {
  while (unread_.size() < buffer_.size() && fill()) continue;
  if (const std::string_view packer = packer_of(unread_); !packer.empty())
    fail(Code::bad_file, "it is packed: give the file's name, or pipe it through `{} -dc`", packer);
  if (!contains(unread_, "\n") && contains(unread_, "\r")) line_end_ = '\r';
}

ssize_t LineReader::read_some(char* to, std::size_t most) try {
  if (unpacked_) return unpacked_->sgetn(to, static_cast<std::streamsize>(most));
  return TEMP_FAILURE_RETRY(read(file_.get(), to, most));
} catch (const std::ios_base::failure&) {
  throw Error(Code::bad_file, kDamagedPacking);
}

bool LineReader::fill() {
  if (has_ended_) return false;
  const std::size_t kept = unread_.size();
  std::memmove(buffer_.data(), unread_.data(), kept);
  const ssize_t count = read_some(buffer_.data() + kept, buffer_.size() - kept);
  if (count < 0) fail_with_errno(Code::bad_file, "cannot read it");
  unread_ = {buffer_.data(), kept + count};
  has_ended_ = count == 0;
  return !has_ended_;
}

std::string_view LineReader::next_piece() {
  if (unread_.empty()) fill();
  return std::exchange(unread_, unread_.substr(0, 0));
}

std::optional<Line> LineReader::next() {
  for (;;) {
    if (const std::size_t end = unread_.find(line_end_); end != std::string_view::npos) {
      const std::string_view text = unread_.substr(0, end);
      unread_.remove_prefix(end + 1);
      if (!std::exchange(is_in_overlong_line_, false)) return Line{tidied(text)};
      continue;
    }
    if (is_in_overlong_line_) unread_.remove_prefix(unread_.size());
    is_in_overlong_line_ = is_in_overlong_line_ || unread_.size() == buffer_.size();
    const bool is_overlong = unread_.size() == buffer_.size();
    if (!is_overlong && fill()) continue;
    if (unread_.empty()) return std::nullopt;
    return Line{tidied(std::exchange(unread_, unread_.substr(0, 0))), !is_overlong, is_overlong};
  }
}

}  // namespace fkq
