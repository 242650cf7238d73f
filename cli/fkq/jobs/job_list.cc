#include "cli/fkq/jobs/job_list.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <utility>

namespace fkq {
namespace {

/// A copy starts in memory, and moves to $TMPDIR when it outgrows that.
void extend_copy(File& copy, std::string_view piece) {
  constexpr std::int64_t kMostBytesInMemory = 4 << 20;
  if (const std::int64_t size = copy.size();
      size <= kMostBytesInMemory && size + std::ssize(piece) > kMostBytesInMemory) {
    std::string name = std::filesystem::temp_directory_path() / "fkq-jobs-XXXXXX";
    const std::string what = "cannot keep it in " + name;
    const File on_disk(mkostemp(name.data(), O_CLOEXEC), Code::bad_file, what);
    unlink(name.c_str());
    on_disk.append(copy.read_at(0, size));
    copy = on_disk;
  }
  try {
    copy.append(piece);
  } catch (const Error& error) {
    fail(Code::bad_file, "cannot keep it in $TMPDIR: {}", error.what());
  }
}

}  // namespace

json::value name_in(const json::value& job) {
  const json::value& name = member_or_null(job, "name");
  return name.is_string() ? name : json::value();
}

void JobList::add_file(const std::string& path) {
  const bool is_input = path == "-";
  const File file = File::open_input(path);
  Source& source = sources_.emplace_back(Source{is_input ? "stdin" : path});
  if (!is_input && file.is_regular()) {
    source.folder = std::filesystem::path(path).parent_path();
    survey(source, pieces_of(file));
    return;
  }
  source.copy = File::in_memory();
  survey(source, [&source, read = pieces_of(file)] {
    const std::string_view piece = read();
    extend_copy(source.copy, piece);
    return piece;
  });
}

void JobList::survey(Source& source, ReadPiece read) {
  JobReader reader(std::move(read));
  while (const auto entry = reader.next()) {
    ++source.jobs;
    const json::value name = name_in(entry->job);
    if (name.is_string() && name.get_string().size() > longest_name_.size()) longest_name_ = name.get_string();
  }
  size_ += source.jobs;
}

void JobList::add_job(const json::object& job) {
  given_ = job;
  longest_name_ = name_in(job).is_string() ? string_at(job, "name") : "";
  ++size_;
}

ListedJob JobList::take() {
  if (given_) return {{.job = *std::exchange(given_, {})}};
  while (sources_.front().jobs == 0) {
    sources_.pop_front();
    reader_.reset();
  }
  Source& source = sources_.front();
  if (!reader_) {
    if (source.copy) lseek(source.copy.get(), 0, SEEK_SET);
    reader_.emplace(pieces_of(source.copy ? source.copy : File::open(source.name, O_RDONLY)));
  }
  std::optional<JobEntry> entry = reader_->next();
  if (!entry) fail(Code::bad_file, "{} has changed while it was being read", source.name);
  --source.jobs;
  std::string where = as_valid_text(fmt::format("{}:{}", source.name, entry->line));
  return {*std::move(entry), source.folder, std::move(where)};
}

}  // namespace fkq
