// Small files that outlast a crash, and show when they are damaged. Failures are `Code::store_fault`.
#pragma once

#include <optional>

#include "store/file/file.h"

namespace fkq {

void flush_to_disk(const File& file, const std::filesystem::path& path);
/// For the names in a folder, after one is added, changed or removed.
void flush_folder(const std::filesystem::path& folder);

enum class Flush : bool { no, yes };

/// Others see the old contents or the new, and never a part.
void replace_file(const std::filesystem::path& path, std::string_view text, Flush flush);
/// Likewise, with a last line that holds the XXH3 of `text`.
void write_checked(const std::filesystem::path& path, std::string_view text, Flush flush);
/// Nothing if the file is missing or damaged.
std::optional<std::string> read_checked(const std::filesystem::path& path);

/// How far a store had got, kept outside it. SQLite and RocksDB take a damaged log for one that a crash cut short, and
/// drop its end in silence. A store that opens below its watermark has lost something.
class Watermark {
 public:
  explicit Watermark(std::filesystem::path path) : path_(std::move(path)) {}

  /// 0 if the file is missing or damaged.
  [[nodiscard]] std::int64_t get() const;
  /// Cheap, and never fails: a watermark that lags behind only notices less.
  void set(std::int64_t value);

 private:
  std::filesystem::path path_;
};

/// A set of words, each kept as the name of an empty file: KIND.WORD. So they can be changed on a full disk, and have
/// no contents to be damaged. Each change is on disk when it returns.
class Markers {
 public:
  Markers(std::filesystem::path folder, const std::string& kind) : folder_(std::move(folder)), prefix_(kind + '.') {}

  [[nodiscard]] std::vector<std::string> list() const;
  void add(const std::string& word) const;
  void replace(const std::string& word, const std::string& successor) const;
  void remove(const std::string& word) const;

 private:
  [[nodiscard]] std::filesystem::path path_of(const std::string& word) const { return folder_ / (prefix_ + word); }

  std::filesystem::path folder_;
  std::string prefix_;
};

}  // namespace fkq
