#include "cli/files/outputs.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <map>

#include "cli/files/draft.h"
#include "cli/files/npy.h"
#include "cli/files/safetensors.h"

namespace fkq {
namespace {

namespace fs = std::filesystem;

bool is_named_as_other_format(const fs::path& file) {
  constexpr std::array kExtensions = {".bin", ".ckpt", ".csv",  ".gguf", ".h5", ".json", ".jsonl",
                                      ".mat", ".npz",  ".onnx", ".pkl",  ".pt", ".pth",  ".txt"};
  return file.filename() == "-" || std::ranges::count(kExtensions, file.extension().string()) > 0;
}

FileDraft draft_npy(const Output& output) {
  require_same_format(output.path.file, ".npy", kNpyMagic);
  const StoredTensor& tensor = output.tensor;
  const DType dtype = npy_dtype(tensor.dtype);
  FileDraft draft(output.path.file);
  draft.append(npy_header(dtype, tensor.shape));
  tensor.read_as(dtype, [&](std::string_view piece) { draft.append(piece); });
  draft.finish();
  return draft;
}

/// `old` is the file at `path`, if there is one.
SafetensorsContents contents_to_keep(const File& old, const fs::path& path) try {
  return old && old.size() > 0 ? SafetensorsContents(old) : SafetensorsContents();
} catch (const std::exception& error) {
  fail(Code::bad_file, "cannot write {}: what it holds would be lost, since {}", path.string(), error.what());
}

/// Nothing if there is no such file.
File open_if_regular(const fs::path& path, int flags) {
  return fs::is_regular_file(path) ? File::open(path, flags) : File();
}

bool is_still_at(const File& file, const fs::path& path) {
  struct stat opened{};
  struct stat named{};
  return fstat(file.get(), &opened) == 0 && stat(path.c_str(), &named) == 0 && opened.st_ino == named.st_ino;
}

/// Writers take turns by a lock on the file that they replace. False if another came first, and this one must start
/// again from that one's file.
bool try_to_add(const fs::path& path, const Outputs& outputs) {
  const File old = open_if_regular(path, O_RDWR);
  if (old) {
    // Where the file system has no locks, only the last look below is left.
    TEMP_FAILURE_RETRY(flock(old.get(), LOCK_EX));
    if (!is_still_at(old, path)) return false;
  }
  SafetensorsContents contents = contents_to_keep(old, path);
  for (const Output& output : outputs) contents.put(output.path.name, output.tensor);
  FileDraft draft(path);
  contents.write(draft);
  draft.finish();
  if (!old) return draft.create_target();
  if (!is_still_at(old, path)) return false;
  draft.replace_target();
  return true;
}

std::optional<Failure> failure_to_write(const Outputs& outputs) try {
  write_outputs(outputs);
  return std::nullopt;
} catch (const std::exception& error) {
  return Failure{Code::bad_file, "out: " + Failure::of(error).message};
}

}  // namespace

TensorPath canonical_output(const TensorPath& path) {
  // A link that is named as safetensors may lead to a file that is not, as in Hugging Face's cache.
  const fs::path file = is_stream(path.file) ? fs::absolute(path.file) : resolved(path.file);
  const bool needs_name = path.name.empty() && (is_safetensors(path.file) || is_safetensors(file));
  return {file, needs_name ? "out" : path.name};
}

TensorPath checked_output(const TensorPath& path) {
  require_writable(path.file);
  TensorPath output = canonical_output(path);
  const std::string what = "cannot write " + path.file.string();
  if (output.name.empty()) {
    if (!is_stream(path.file) && is_named_as_other_format(path.file))
      fail(Code::bad_file, "{}: fkq writes .npy and .safetensors files; --print shows the values", what);
    require_same_format(output.file, ".npy", kNpyMagic);
    return output;
  }
  if (!is_safetensors(path.file) && !is_safetensors(output.file))
    fail(Code::bad_file, "{}: only safetensors files have named tensors", what);
  if (output.name == kSafetensorsMetadata || output.name != as_valid_text(output.name))
    fail(Code::bad_file, "{}: a tensor cannot be named {}", what, output.name);
  contents_to_keep(open_if_regular(output.file, O_RDONLY), path.file);
  return output;
}

void write_outputs(const Outputs& outputs) {
  std::vector<FileDraft> drafts;
  std::map<fs::path, Outputs> additions;
  for (const Output& output : outputs) {
    if (output.path.name.empty()) {
      drafts.push_back(draft_npy(output));
    } else {
      additions[output.path.file].push_back(output);
    }
  }
  for (const auto& [path, tensors] : additions) {
    while (!try_to_add(path, tensors)) continue;
  }
  for (FileDraft& draft : drafts) draft.replace_target();
}

bool is_best_written_together(const TensorPath& output) { return !output.name.empty() && !is_stream(output.file); }

std::vector<std::optional<Failure>> write_together(const std::vector<Outputs>& jobs) {
  std::vector<std::optional<Failure>> failures(jobs.size());
  Outputs all;
  for (const Outputs& outputs : jobs) all.insert(all.end(), outputs.begin(), outputs.end());
  // If that fails, each job is tried alone, so that only those at fault fail.
  if (jobs.size() == 1 || failure_to_write(all)) std::ranges::transform(jobs, failures.begin(), failure_to_write);
  return failures;
}

}  // namespace fkq
