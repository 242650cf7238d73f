#include "cli/files/job_file.h"

#include <algorithm>

#include "daemon/protocol/salvage.h"

namespace fkq {
namespace {

constexpr std::string_view kBom = "\xef\xbb\xbf";

/// Just past the string that starts at `at`. One that lacks its closing quote ends with its line.
std::size_t end_of_string(std::string_view text, std::size_t at) {
  for (++at; at < text.size() && text[at] != '\n'; ++at) {
    if (text[at] == '"') return at + 1;
    if (text[at] == '\\' && at + 1 < text.size() && text[at + 1] != '\n') ++at;
  }
  return at;
}

/// Turns comments into spaces, which keeps line numbers. So too a BOM, which files joined by `cat` have in their midst.
void blank_comments(std::string& text) {
  for (std::size_t at = 0; at < text.size();) {
    const std::string_view rest = std::string_view(text).substr(at);
    std::size_t length = 0;
    if (rest.starts_with('#') || rest.starts_with("//")) length = std::min(rest.find('\n'), rest.size());
    if (rest.starts_with("/*") && rest.find("*/", 2) != std::string_view::npos) length = rest.find("*/", 2) + 2;
    if (rest.starts_with(kBom)) length = kBom.size();
    if (length == 0) at = rest[0] == '"' ? end_of_string(text, at) : at + 1;
    for (; length > 0; --length, ++at) text[at] = text[at] == '\n' ? '\n' : ' ';
  }
}

/// Where an array's element ends, if it is no object.
std::size_t end_of_element(std::string_view text, std::size_t at) {
  const std::size_t start = at;
  for (int depth = 0; at < text.size(); at = text[at] == '"' ? end_of_string(text, at) : at + 1) {
    if (depth <= 0 && at > start && std::string_view(",]\n").find(text[at]) != std::string_view::npos) break;
    if (text[at] == '[') ++depth;
    if (text[at] == ']') --depth;
  }
  return at;
}

/// Where the entry that starts at `at` ends. In JSON Lines, a brace that opens a line starts the next entry, even if
/// this one was never closed; `trusts_nesting` looks past that.
std::size_t end_of_entry(std::string_view text, std::size_t at, bool in_array, bool trusts_nesting) {
  if (text[at] != '{') return in_array ? end_of_element(text, at) : std::min(text.find('\n', at), text.size());
  for (int depth = 0; at < text.size();) {
    const char letter = text[at];
    if (letter == '{' && depth > 0 && text[at - 1] == '\n' && !trusts_nesting) return at;
    at = letter == '"' ? end_of_string(text, at) : at + 1;
    if (letter == '{') ++depth;
    if (letter == '}' && --depth == 0) return at;
  }
  return at;
}

/// Reads the entry at `at`, and moves past it.
JobEntry read_entry(std::string_view text, std::size_t& at, int line, bool in_array) {
  JobEntry entry{.line = line};
  std::size_t end = end_of_entry(text, at, in_array, false);
  for (const bool trusts_nesting : {false, true}) {
    try {
      const std::size_t other_end = end_of_entry(text, at, in_array, trusts_nesting);
      entry.job = parse_json(text.substr(at, other_end - at), line);
      entry.failure.reset();
      end = other_end;
      break;
    } catch (const Error& error) {
      if (!entry.failure) entry.failure = Failure::of(error);
    }
  }
  if (entry.failure) entry.job = salvage_outputs(text.substr(at, end - at));
  at = end;
  return entry;
}

}  // namespace

std::vector<JobEntry> read_jobs(std::string text) {
  if (text.starts_with("\x93NUMPY")) fail(Code::bad_file, "this is a tensor, not a job file");
  if (text.find('\0') != std::string::npos) {
    fail(Code::bad_file, "it holds zero bytes, so it is UTF-16 or not text at all: save it as UTF-8");
  }
  // A file with no line feed has its lines end in carriage returns.
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  blank_comments(text);

  std::vector<JobEntry> entries;
  int line = 1;
  int open_array_line = 0;
  for (std::size_t at = 0; at < text.size();) {
    const std::size_t start = at;
    const char letter = text[at];
    if (letter == (open_array_line == 0 ? '[' : ']')) {
      open_array_line = letter == '[' ? line : 0;
      ++at;
    } else if (std::string_view(" \t\r\n,\x1a").find(letter) != std::string_view::npos) {
      ++at;
    } else {
      entries.push_back(read_entry(text, at, line, open_array_line != 0));
    }
    line += static_cast<int>(std::ranges::count(std::string_view(text).substr(start, at - start), '\n'));
  }
  if (!entries.empty() &&
      std::ranges::all_of(entries, [](const JobEntry& entry) { return entry.failure.has_value(); })) {
    fail(Code::bad_file, "{}", entries.front().failure->message);
  }
  if (open_array_line != 0)
    fail(Code::bad_file, "line {}: the array that starts here is never closed", open_array_line);
  return entries;
}

}  // namespace fkq
