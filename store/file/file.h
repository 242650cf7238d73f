// File descriptors, and whole reads and writes through them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "kernels/base/error.h"

namespace fkq {

/// Copies share the descriptor; the last one closes it.
class File {
 public:
  File() = default;
  /// Takes over `descriptor`. If that is negative, fails with `what` and `errno`.
  File(int descriptor, Code code, const std::string& what);

  static File open(const std::filesystem::path& path, int flags, Code code = Code::bad_file);
  /// For reading. `-` is standard input. It fails with `what`.
  static File open_input(const std::string& path, const std::string& what = "cannot open it",
                         Code code = Code::bad_file);
  /// An empty file in memory, which can be sealed.
  static File in_memory();

  [[nodiscard]] int get() const { return descriptor_ ? *descriptor_ : -1; }
  explicit operator bool() const { return descriptor_ != nullptr; }

  /// Unlike a pipe or a device, such a file never makes its reader wait for another process.
  [[nodiscard]] bool is_regular() const;
  [[nodiscard]] std::int64_t size() const;
  /// Fails if the file ends early. Nothing is mapped, so a file that shrinks meanwhile is an error and not a crash.
  void read_at(std::int64_t offset, void* to, std::int64_t bytes) const;
  [[nodiscard]] std::string read_at(std::int64_t offset, std::int64_t bytes) const;
  /// From the present position to the end.
  [[nodiscard]] std::string read_rest() const;
  void write_at(std::int64_t offset, const void* from, std::int64_t bytes) const;
  void append(std::string_view bytes) const;
  void resize(std::int64_t bytes) const;

  /// What nobody can change any more in a file in memory.
  enum class Seal : std::uint8_t { size, contents };
  void seal(Seal seal) const;
  [[nodiscard]] bool is_sealed(Seal seal) const;
  /// For reading and writing, shared with whoever else has the file. Its size must be sealed, or else it could shrink
  /// and so crash this process.
  [[nodiscard]] std::shared_ptr<std::byte> map() const;

 private:
  std::shared_ptr<const int> descriptor_;
};

using Files = std::vector<File>;

}  // namespace fkq
