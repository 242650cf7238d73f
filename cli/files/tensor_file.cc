#include "cli/files/tensor_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "cli/files/npy.h"
#include "cli/files/npz.h"
#include "cli/files/safetensors.h"
#include "cli/files/text_window.h"
#include "daemon/protocol/tensor_source.h"
#include "kernels/base/names.h"

namespace fkq {
namespace {

namespace fs = std::filesystem;

/// Safetensors has a brace in the last of these.
constexpr std::size_t kTellingBytes = 9;

std::string start_of(const File& file) { return file.read_at(0, std::min<std::int64_t>(file.size(), kTellingBytes)); }

File open_seekable(const fs::path& path) {
  File file(open(path.c_str(), O_RDONLY | O_CLOEXEC), Code::bad_file, "cannot open it");
  if (file.is_regular()) return file;
  if (!fs::is_fifo(path)) fail(Code::bad_file, "it is not a file");
  File copy = File::in_memory();
  const ReadPiece read = pieces_of(file);
  for (std::string_view piece = read(); !piece.empty(); piece = read()) {
    copy.append(piece);
    // What is no tensor is refused by its start, however much follows.
    const std::string start = start_of(copy);
    const bool may_be_tensor = start.starts_with(kNpyMagic) || start.starts_with(kZipMagic) || start.ends_with('{');
    if (start.size() == kTellingBytes && !may_be_tensor) break;
  }
  return copy;
}

StoredTensor open_by_content(const TensorPath& path, std::optional<DType> meant) {
  const File file = open_seekable(path.file);
  const std::string start = start_of(file);
  if (start.starts_with(kNpyMagic)) {
    if (!path.name.empty()) fail(Code::bad_file, "a .npy file has no tensor named {}", path.name);
    return read_npy(file, meant);
  }
  if (start.size() == kTellingBytes && start.ends_with('{')) return read_safetensors(file, path.name);
  if (start.starts_with(kZipMagic)) return read_npy(unpack_npy(file, path.name), meant);
  if (start.starts_with('\x80'))
    fail(Code::bad_file, "it is a pickle: save the tensor with numpy.save or as safetensors");
  fail(Code::bad_file, "it is {}",
       start.size() < kTellingBytes ? "empty or truncated" : "neither a .npy, a .npz nor a safetensors file");
}

}  // namespace

void StoredTensor::read_as(DType as, const std::function<void(std::string_view)>& take) const {
  constexpr std::int64_t kPieceValues = 1 << 20;
  std::string piece;
  for (std::int64_t done = 0; done < product(shape); done += kPieceValues) {
    const std::int64_t count = std::min(kPieceValues, product(shape) - done);
    piece.resize(count * size_of(as));
    read_values(file, offset + done * size_of(dtype), dtype, as, count, piece.data());
    take(piece);
  }
}

TensorPath TensorPath::parse(const std::string& text, const fs::path& folder) {
  if (text.empty() || text.find('\0') != std::string::npos) fail(Code::bad_file, "\"{}\" is not a path", text.c_str());
  std::error_code unreadable;
  for (std::size_t colon = text.find(':'); colon != std::string::npos && !fs::exists(folder / text, unreadable);
       colon = text.find(':', colon + 1)) {
    const fs::path file = folder / text.substr(0, colon);
    if (is_safetensors(file) || file.extension() == ".json" || file.extension() == ".npz" ||
        fs::is_regular_file(file, unreadable))
      return {file, text.substr(colon + 1)};
  }
  return {folder / text};
}

fs::path resolved(const fs::path& file) {
  constexpr int kMostLinks = 40;
  std::error_code unreadable;
  fs::path target = fs::absolute(file);
  // `weakly_canonical` does not follow a link to a file that is yet to be written.
  for (int links = 0; links < kMostLinks && fs::is_symlink(target, unreadable); ++links)
    target = target.parent_path() / fs::read_symlink(target, unreadable);
  const fs::path canonical = fs::weakly_canonical(target, unreadable);
  return unreadable ? fs::absolute(file) : canonical;
}

bool is_safetensors(const fs::path& file) { return file.extension() == ".safetensors"; }

TensorPath in_shard(const TensorPath& path) try {
  if (path.file.extension() != ".json") return path;
  const File index = open_seekable(path.file);
  if (start_of(index).starts_with(kNpyMagic)) return path;
  return {path.file.parent_path() / find_shard(index, path.name), path.name};
} catch (const std::exception& error) {
  fail(Code::bad_file, "{}: {}", path.file.string(), error.what());
}

std::string_view pick_name(const std::vector<std::string_view>& names, const std::string& wanted) {
  if (const auto found = std::ranges::find(names, wanted); found != names.end()) return *found;
  if (names.empty()) fail(Code::bad_file, "it holds no tensor");
  if (!wanted.empty())
    fail(Code::bad_file, "it has no tensor named {}; the nearest is {}", wanted, nearest(wanted, names));
  if (names.size() > 1)
    fail(Code::bad_file, "it holds {} tensors: name one after a colon, such as :{}", names.size(), names.front());
  return names.front();
}

StoredTensor open_tensor(const TensorPath& path, std::optional<DType> meant) {
  const TensorPath shard = in_shard(path);
  try {
    return open_by_content(shard, meant);
  } catch (const std::exception& error) {
    fail(Code::bad_file, "{}: {}", shard.file.string(), error.what());
  }
}

}  // namespace fkq
