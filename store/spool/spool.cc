#include "store/spool/spool.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <array>

#include "store/durable/damage.h"
#include "store/durable/durable.h"

namespace fkq {
namespace {

constexpr std::array<std::string_view, 3> kExtensions = {".job", ".result", ".draft"};
constexpr std::int64_t kLengthBytes = 8;

std::uint64_t checksum(const File& file, std::int64_t bytes) {
  constexpr std::int64_t kPieceBytes = 1 << 20;
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(), XXH3_freeState);
  XXH3_64bits_reset(state.get());
  for (std::int64_t done = 0; done < bytes; done += kPieceBytes) {
    const std::string piece = file.read_at(done, std::min(kPieceBytes, bytes - done));
    XXH3_64bits_update(state.get(), piece.data(), piece.size());
  }
  return XXH3_64bits_digest(state.get());
}

}  // namespace

Spool::Spool(std::filesystem::path folder) : folder_(std::move(folder)) {
  for (const Found& found : list()) {
    if (found.kind == Kind::draft) remove(found.label, found.kind);
  }
}

std::filesystem::path Spool::path(const Label& label, Kind kind) const {
  return folder_ / fmt::format("{}-{}{}", label.id, label.uid, kExtensions.at(static_cast<std::size_t>(kind)));
}

std::vector<Spool::Found> Spool::list() const {
  std::vector<Found> all;
  if (!std::filesystem::exists(folder_)) return all;
  for (const auto& entry : std::filesystem::directory_iterator(folder_)) {
    const auto* const extension = std::ranges::find(kExtensions, entry.path().extension().string());
    const std::string stem = entry.path().stem().string();
    char* rest = nullptr;
    const std::int64_t id = std::strtoll(stem.c_str(), &rest, 10);
    struct stat status{};
    if (extension == kExtensions.end() || *rest != '-' || stat(entry.path().c_str(), &status) != 0) continue;
    const Label label{id, static_cast<std::uint32_t>(std::strtoul(rest + 1, nullptr, 10))};
    const auto kind = static_cast<Kind>(extension - kExtensions.begin());
    if (path(label, kind) == entry.path()) all.push_back({label, kind, status.st_size, status.st_mtime});
  }
  return all;
}

File Spool::draft(const Label& label) const {
  if (mkdir(folder_.c_str(), 0700) == 0) flush_folder(folder_.parent_path());
  // A worker that was given an earlier draft must not reach this one.
  remove(label, Kind::draft);
  return File::open(path(label, Kind::draft), O_RDWR | O_CREAT | O_EXCL, Code::store_fault);
}

void Spool::publish(const Label& label, Kind kind, const File& draft, std::int64_t tensor_bytes,
                    json::object description) const {
  description["format"] = kFormat;
  std::string text = to_text(description);
  const std::int64_t length = std::ssize(text);
  text.append(reinterpret_cast<const char*>(&length), kLengthBytes);
  try {
    draft.write_at(tensor_bytes, text.data(), std::ssize(text));
    const std::uint64_t sum = checksum(draft, tensor_bytes + std::ssize(text));
    draft.write_at(tensor_bytes + std::ssize(text), &sum, sizeof sum);
  } catch (const Error& error) {
    fail(Code::store_fault, "{}: {}", folder_.string(), error.what());
  }
  flush_to_disk(draft, folder_);
  if (rename(path(label, Kind::draft).c_str(), path(label, kind).c_str()) != 0) {
    fail_with_errno(Code::store_fault, "cannot write in " + folder_.string());
  }
  flush_folder(folder_);
}

Spool::Opened Spool::open(const Label& label, Kind kind) const {
  if (access(path(label, kind).c_str(), F_OK) != 0 && errno == ENOENT)
    throw Damage(fmt::format("the spool's file for job {} is gone", label.id));
  Opened opened{File::open(path(label, kind), O_RDONLY, Code::store_fault)};
  const std::int64_t end = opened.file.size() - 2 * kLengthBytes;
  std::int64_t format = 0;
  try {
    std::int64_t length = -1;
    if (end >= 0) opened.file.read_at(end, &length, kLengthBytes);
    if (length < 0 || length > end) fail(Code::bad_file, "its end is missing");
    opened.description = parse_json(opened.file.read_at(end - length, length)).as_object();
    format = opened.description.at("format").as_int64();
  } catch (const std::exception& error) {
    throw Damage(fmt::format("the spool's file for job {} is damaged: {}", label.id, error.what()));
  }
  if (format <= kFormat) return opened;
  verify(opened);
  fail(Code::store_fault, "job {} was spooled in format {}, by a newer fkq", label.id, format);
}

void Spool::verify(const Opened& opened) {
  const std::int64_t end = opened.file.size() - kLengthBytes;
  std::uint64_t sum = 0;
  opened.file.read_at(end, &sum, sizeof sum);
  if (sum != checksum(opened.file, end))
    throw Damage("the spool's file for this job is damaged: its checksum is wrong");
}

void Spool::remove(const Label& label, Kind kind) const { unlink(path(label, kind).c_str()); }

}  // namespace fkq
