#include "cli/files/tensor_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <random>

#include "cli/files/npy.h"
#include "cli/files/safetensors.h"
#include "kernels/element/number.h"

namespace fkq {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t kPieceValues = std::int64_t{1} << 20;

File open_seekable(const fs::path& path) {
  File file(open(path.c_str(), O_RDONLY | O_CLOEXEC), Code::bad_file, "cannot open it");
  if (file.is_regular()) return file;
  if (!fs::is_fifo(path)) fail(Code::bad_file, "it is not a file");
  File copy = File::in_memory();
  copy.append(file.read_rest());
  return copy;
}

StoredTensor open_by_content(const TensorPath& path) {
  const File file = open_seekable(path.file);
  const std::string start = file.read_at(0, std::min<std::int64_t>(file.size(), 9));
  if (start.starts_with(kNpyMagic)) {
    if (!path.name.empty()) fail(Code::bad_file, "a .npy file has no tensor named {}", path.name);
    return read_npy(file);
  }
  if (path.file.extension() == ".json") {
    const std::string shard = find_shard(file, path.name);
    return open_tensor({path.file.parent_path() / shard, path.name});
  }
  if (start.size() == 9 && start[8] == '{') return read_safetensors(file, path.name);
  if (start.starts_with("PK") || start.starts_with('\x80')) {
    fail(Code::bad_file, "it is a zip archive or a pickle: save the tensor with numpy.save or as safetensors");
  }
  fail(Code::bad_file, "it is {}", start.size() < 9 ? "empty or truncated" : "neither a .npy nor a safetensors file");
}

fs::path draft_name(const fs::path& file) {
  return file.parent_path() / fmt::format(".fkq-{:08x}.tmp", std::random_device()());
}

std::shared_ptr<const fs::path> removed_at_end(const fs::path& path) {
  return {new fs::path(path), [](const fs::path* owned) {
            unlink(owned->c_str());
            delete owned;
          }};
}

bool is_safetensors(const fs::path& file) { return file.extension() == ".safetensors"; }

}  // namespace

TensorPath TensorPath::parse(const std::string& text, const fs::path& folder) {
  if (text.empty() || text.find('\0') != std::string::npos) fail(Code::bad_file, "\"{}\" is not a path", text.c_str());
  std::error_code unreadable;
  for (std::size_t colon = text.find(':'); colon != std::string::npos && !fs::exists(folder / text, unreadable);
       colon = text.find(':', colon + 1)) {
    const fs::path file = folder / text.substr(0, colon);
    if (is_safetensors(file) || file.extension() == ".json" || fs::is_regular_file(file, unreadable))
      return {file, text.substr(colon + 1)};
  }
  return {folder / text};
}

fs::path resolved(const fs::path& file) {
  std::error_code unreadable;
  const fs::path canonical = fs::weakly_canonical(fs::absolute(file), unreadable);
  return unreadable ? fs::absolute(file) : canonical;
}

StoredTensor open_tensor(const TensorPath& path) try {
  return open_by_content(path);
} catch (const std::exception& error) {
  fail(Code::bad_file, "{}: {}", path.file.string(), error.what());
}

PendingOutput::PendingOutput(TensorPath path) : path_(std::move(path)) {
  std::error_code unreadable;
  const fs::file_status status = fs::status(path_.file, unreadable);
  const std::string what = "cannot write " + path_.file.string();
  if (fs::is_directory(status) || !path_.file.has_filename()) fail(Code::bad_file, "{}: it is a folder", what);
  if (!path_.name.empty() && !is_safetensors(path_.file))
    fail(Code::bad_file, "{}: only safetensors files have named tensors", what);
  if (fs::exists(status) && access(path_.file.c_str(), W_OK) != 0) fail_with_errno(Code::bad_file, what);
  if (path_.name.empty() && is_safetensors(resolved(path_.file))) path_.name = "out";
  is_stream_ = fs::exists(status) && !fs::is_regular_file(status);
  if (is_stream_) return;
  constexpr std::array kOtherFormats = {".csv", ".txt", ".json", ".npz", ".pt", ".pth", ".h5", ".mat"};
  if (path_.file.filename() == "-" || std::ranges::count(kOtherFormats, path_.file.extension().string()) > 0) {
    fail(Code::bad_file, "{}: fkq writes .npy and .safetensors files; --print shows the values", what);
  }

  if (fs::exists(status) && is_safetensors(path_.file) &&
      holds_other_tensors(File::open(path_.file, O_RDONLY), path_.name)) {
    fail(Code::bad_file, "{}: it holds other tensors than {}, which would be lost", what, path_.name);
  }

  path_.file = resolved(path_.file);
  int descriptor = open(path_.file.parent_path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  if (descriptor < 0) {
    draft_path_ = removed_at_end(draft_name(path_.file));
    descriptor = open(draft_path_->c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
  }
  draft_ = File(descriptor, Code::bad_file, what);
}

void PendingOutput::write(const StoredTensor& tensor) try {
  if (is_stream_) draft_ = File::open(path_.file, O_WRONLY);
  const DType dtype = is_safetensors(path_.file) ? tensor.dtype : npy_dtype(tensor.dtype);
  draft_.append(is_safetensors(path_.file) ? safetensors_header(path_.name, dtype, tensor.shape)
                                           : npy_header(dtype, tensor.shape));
  const std::int64_t width = size_of(tensor.dtype);
  for (std::int64_t done = 0; done < product(tensor.shape); done += kPieceValues) {
    const std::int64_t count = std::min(product(tensor.shape) - done, kPieceValues);
    std::string piece = tensor.file.read_at(tensor.offset + done * width, count * width);
    if (dtype != tensor.dtype) {
      std::string widened(count * size_of(dtype), '\0');
      convert(tensor.dtype, piece.data(), dtype, widened.data(), count);
      piece = std::move(widened);
    }
    draft_.append(piece);
  }
  if (!is_stream_ && fdatasync(draft_.get()) != 0) fail_with_errno(Code::bad_file, "cannot write");
} catch (const Error& error) {
  fail(Code::bad_file, "{}: {}", path_.file.string(), error.what());
}

void PendingOutput::publish() {
  if (is_stream_) return;
  const std::string what = "cannot write " + path_.file.string();
  if (!draft_path_) {
    // A link cannot replace a file, so the draft gets a name of its own first.
    draft_path_ = removed_at_end(draft_name(path_.file));
    const std::string self = fmt::format("/proc/self/fd/{}", draft_.get());
    if (linkat(AT_FDCWD, self.c_str(), AT_FDCWD, draft_path_->c_str(), AT_SYMLINK_FOLLOW) != 0)
      fail_with_errno(Code::bad_file, what);
  }
  std::error_code is_new;
  if (const auto replaced = fs::status(path_.file, is_new); !is_new)
    fs::permissions(*draft_path_, replaced.permissions());
  if (rename(draft_path_->c_str(), path_.file.c_str()) != 0) fail_with_errno(Code::bad_file, what);
}

}  // namespace fkq
