#include "cli/files/job_file.h"

#include <algorithm>
#include <array>

#include "daemon/protocol/records.h"
#include "kernels/base/text.h"
#include "kernels/job/salvage.h"

namespace fkq {
namespace {

constexpr std::string_view kBetweenEntries = " \t\n,\x1a";
/// The JSON parser's limit.
constexpr int kDeepestNesting = 32;
/// A text with nothing like a job in so many entries or bytes is some other file, however it goes on.
constexpr std::size_t kMostEntriesBeforeJob = 1000;
constexpr std::size_t kMostBytesBeforeJob = 2 * kLongestLine;

/// Parsing a list takes some ten times its text's memory, which only written-out tensors are worth.
void require_few_items(std::string_view text, int line) {
  constexpr std::ptrdiff_t kMostItems = 1 << 18;
  if (std::ranges::count(text, ',') > kMostItems && !contains(text, R"("values")"))
    fail(Code::invalid_job, "line {}: a job without `values` may have {} items, and this has more", line, kMostItems);
}

/// Whether JSON allows an object after `text`.
bool expects_value(std::string_view text) {
  const std::size_t last = text.find_last_not_of(" \t\n");
  return last != std::string_view::npos && contains(":[,", text.substr(last, 1));
}

}  // namespace

bool resembles_job(std::string_view text) {
  // Inline values may fill megabytes before the operation is named.
  constexpr std::array kKeys = {R"("op")", R"("Op")", R"("OP")", R"("values")"};
  return std::ranges::any_of(kKeys, [&](const char* key) { return contains(text, key); });
}

JobReader::JobReader(ReadPiece read)
    : text_(std::move(read), kLongestLine, [this](std::string_view text) { salvage_overlong(text); }) {}

/// Just past the string that starts at `at`. One that lacks its closing quote ends with its line.
std::size_t JobReader::end_of_string(std::size_t at, std::size_t limit) {
  for (++at;;) {
    at = text_.find(at, "\"\\\n", limit);
    if (at == limit) return at;
    if (text_[at] == '"') return at + 1;
    if (text_[at] != '\\') return at;
    const char escaped = text_[at + 1];
    at += escaped == '"' || escaped == '\\' ? 2 : 1;
  }
}

/// Turns a comment at `at` into spaces, and gives its end; `at` if there is none. So too for a BOM.
std::size_t JobReader::skip_comment(std::size_t at, std::size_t limit) {
  std::size_t end = at;
  if (text_[at] == '#' || text_.has_at(at, "//")) {
    end = text_.find(at, "\n", limit);
  } else if (text_.has_at(at, "/*")) {
    const int line = text_.line_of(at);
    for (end += 2; end < limit && !text_.has_at(end, "*/"); end = text_.find(end + 1, "*", limit)) {
      if (text_[end] == '\0') fail(Code::bad_file, "line {}: the comment that starts here is never closed", line);
    }
    end += 2;
  } else if (text_.has_at(at, kBom)) {
    end += kBom.size();
  }
  if (end >= limit) return limit;
  text_.blank(at, end);
  return end;
}

/// The first of `marks` that is outside strings and comments, or else the end.
std::size_t JobReader::next_mark(std::size_t at, std::string_view marks, std::size_t limit) {
  if (at < limit && marks.find(text_[at]) != std::string_view::npos) return at;
  const std::string stops = std::string(marks) + "\"#/" + kBom[0];
  for (;;) {
    at = text_.find(at, stops.c_str(), limit);
    const char letter = text_[at];
    if (at == limit || letter == '\0' || marks.find(letter) != std::string_view::npos) return at;
    at = letter == '"' ? end_of_string(at, limit) : std::max(skip_comment(at, limit), at + 1);
  }
}

/// For an array's element that is no object.
std::size_t JobReader::end_of_element(std::size_t at) {
  for (std::int64_t depth = 0;; ++at) {
    at = next_mark(at, depth > 0 ? "[]" : "[],\n");
    if (text_[at] == '\0' || (depth == 0 && text_[at] != '[')) return at;
    depth += text_[at] == '[' ? 1 : -1;
    // That is no JSON, so the rest of its line is not worth looking at.
    if (depth > kDeepestNesting) return text_.find(at, "\n", kNoLimit);
  }
}

/// In JSON Lines, a brace that opens a line starts the next entry, even if this one was never closed.
std::size_t JobReader::end_of_object(std::size_t at, std::size_t limit) {
  for (std::int64_t depth = 1; depth > 0;) {
    at = next_mark(at + 1, "{}", limit);
    if (at == limit || text_[at] == '\0' || (text_[at] == '{' && text_[at - 1] == '\n')) return at;
    depth += text_[at] == '{' ? 1 : -1;
  }
  return at + 1;
}

/// Outside an array, an overlong line is refused whole. That spares looking at each token of its rest.
std::size_t JobReader::end_of_entry(std::size_t at) {
  const bool is_in_array = open_array_line_ != 0;
  if (text_[at] != '{') return is_in_array ? end_of_element(at) : next_mark(at, "\n");
  if (is_in_array) return end_of_object(at, kNoLimit);
  const std::size_t limit = at + kLongestLine + 1;
  if (const std::size_t end = end_of_object(at, limit); end < limit) return end;
  return text_.find(at, "\n", limit) == limit ? text_.find(limit, "\n", kNoLimit) : end_of_object(at, kNoLimit);
}

/// Looks past braces that open lines. Nothing if that gives an object that is too deep or too long to be a job, which
/// bounds how often a byte is looked at.
std::optional<std::size_t> JobReader::end_of_nested_object(std::size_t at) {
  const std::size_t limit = at + kLongestLine;
  for (int depth = 1; depth > 0;) {
    at = next_mark(at + 1, "{}", limit);
    if (at == limit || text_[at] == '\0' || depth > kDeepestNesting) return std::nullopt;
    depth += text_[at] == '{' ? 1 : -1;
  }
  return at + 1;
}

void JobReader::parse(JobEntry& entry, std::size_t start) {
  try {
    require_few_items(text_.slice(start, at_), entry.line);
    entry.job = parse_json(text_.slice(start, at_), entry.line);
    return;
  } catch (const Error& error) {
    entry.failure = Failure::of(error);
  }
  entry.job = salvage_outputs(text_.slice(start, at_));
  if (text_[start] != '{' || !expects_value(text_.slice(start, at_))) return;
  const auto end = end_of_nested_object(start);
  if (!end) return;
  try {
    entry.job = parse_json(text_.slice(start, *end), entry.line);
    entry.failure.reset();
    at_ = *end;
  } catch (const Error&) {
    // The brace started the next entry after all.
    return;
  }
}

void JobReader::salvage_overlong(std::string_view text) {
  const std::size_t key = text.find(R"("out")");
  if (key != std::string_view::npos) overlong_outputs_ = salvage_outputs(text.substr(key));
}

JobEntry JobReader::read_entry() {
  const std::size_t start = at_;
  JobEntry entry{.line = text_.line_of(start)};
  const bool is_object = text_[start] == '{';
  overlong_outputs_ = nullptr;
  at_ = end_of_entry(start);
  if (at_ - start <= kLongestLine) {
    parse(entry, start);
    entry.bytes = at_ - start;
    has_json_ = has_json_ || !entry.failure;
    has_objects_ = has_objects_ || (is_object && !entry.failure);
    has_likely_job_ = has_likely_job_ || (is_object && resembles_job(text_.slice(start, at_)));
    return entry;
  }
  salvage_overlong(text_.slice(start, at_));
  entry.job = overlong_outputs_;
  entry.failure = {Code::invalid_job, fmt::format("line {} is longer than {} bytes: put large tensors in files",
                                                  entry.line, kLongestLine)};
  has_objects_ = has_objects_ || is_object;
  has_likely_job_ = has_likely_job_ || is_object;
  return entry;
}

void JobReader::require_job_file(const JobEntry& entry) {
  if (!first_failure_) first_failure_ = entry.failure;
  if (has_likely_job_ || (++entries_ < kMostEntriesBeforeJob && at_ < kMostBytesBeforeJob)) return;
  fail(Code::bad_file, "there is no job up to line {}{}", entry.line,
       first_failure_ ? "; " + first_failure_->message : "");
}

std::optional<JobEntry> JobReader::next() {
  while (const char letter = text_[at_]) {
    text_.forget_before(at_);
    if (letter == (open_array_line_ == 0 ? '[' : ']')) {
      open_array_line_ = letter == '[' ? text_.line_of(at_) : 0;
      ++at_;
    } else if (kBetweenEntries.find(letter) != std::string_view::npos) {
      ++at_;
    } else if (const std::size_t end = skip_comment(at_, kNoLimit); end > at_) {
      at_ = end;
    } else {
      JobEntry entry = read_entry();
      require_job_file(entry);
      return entry;
    }
  }
  if (first_failure_ && !has_json_ && !has_objects_) fail(Code::bad_file, "{}", first_failure_->message);
  if (open_array_line_ != 0)
    fail(Code::bad_file, "line {}: the array that starts here is never closed", open_array_line_);
  return std::nullopt;
}

}  // namespace fkq
