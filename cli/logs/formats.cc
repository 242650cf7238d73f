#include "cli/logs/formats.h"

#include <algorithm>
#include <array>

#include "cli/logs/words.h"

namespace fkq {
namespace {

/// A job's name or a comment may quote a log.
bool is_job_or_comment(std::string_view text) {
  return text.starts_with('{') || text.starts_with("[{") || text.starts_with('#') || text.starts_with("//") ||
         text.starts_with("/*") || (text.starts_with('"') && contains(text, "\":"));
}

}  // namespace

bool read_log(LineReader& lines, Calls& calls) {
  std::array formats = {make_cudnn_format(), make_cublaslt_format(), make_tunableop_format(), make_miopen_format(),
                        make_fastertransformer_format()};
  bool is_log = false;
  std::int64_t overlong_lines = 0;
  std::int64_t job_lines = 0;
  while (const auto line = lines.next()) {
    overlong_lines += line->is_overlong ? 1 : 0;
    job_lines += line->text.starts_with('{') && contains(line->text, "\"op\":") ? 1 : 0;
    if (line->is_overlong || line->text.empty() || is_job_or_comment(line->text)) continue;
    if (std::ranges::none_of(formats, [&](const auto& format) { return format->take(*line, calls); })) continue;
    is_log = true;
    lines.whole_text().reset();
  }
  for (const auto& format : formats) format->finish(calls);
  calls.flush();
  if (is_log && overlong_lines > 0) calls.skip("line longer than 1 MiB", overlong_lines);
  if (is_log && job_lines > 0) calls.skip("job line inside a log; give it a file of its own", job_lines);
  return is_log;
}

}  // namespace fkq
