#include "daemon/system/plugin_file.h"

#include <elf.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>

#include "kernels/plan/result.h"
#include "kernels/problem/key.h"

namespace fkq {
namespace {

template <class Part>
std::optional<Part> part_at(const std::string& bytes, std::uint64_t offset) {
  if (offset > bytes.size() || bytes.size() - offset < sizeof(Part)) return std::nullopt;
  Part part{};
  std::memcpy(&part, bytes.data() + offset, sizeof part);
  return part;
}

/// GCC marks the statics of inline functions and templates as unique in the process, so a changed plugin would get
/// those of its earlier self, or of another plugin. This does what -fno-gnu-unique would have. The loader judges bad
/// files.
void weaken_unique_symbols(std::string& bytes) {
  const auto header = part_at<Elf64_Ehdr>(bytes, 0);
  for (std::uint64_t number = 0; header && number < header->e_shnum; ++number) {
    const auto section = part_at<Elf64_Shdr>(bytes, header->e_shoff + number * sizeof(Elf64_Shdr));
    if (!section || section->sh_type != SHT_DYNSYM) continue;
    for (std::uint64_t at = section->sh_offset; at - section->sh_offset < section->sh_size; at += sizeof(Elf64_Sym)) {
      const auto symbol = part_at<Elf64_Sym>(bytes, at);
      if (!symbol) break;
      if (ELF64_ST_BIND(symbol->st_info) == STB_GNU_UNIQUE)
        bytes[at + offsetof(Elf64_Sym, st_info)] = ELF64_ST_INFO(STB_WEAK, ELF64_ST_TYPE(symbol->st_info));
    }
    return;
  }
}

}  // namespace

PluginFile PluginFile::read(const std::filesystem::path& path) {
  const File file = File::open(path, O_RDONLY | O_NONBLOCK);
  struct stat status{};
  if (fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode)) fail(Code::bad_file, "it is not a regular file");
  if ((status.st_mode & (S_IWGRP | S_IWOTH)) != 0) fail(Code::denied, "it is writable by others: chmod go-w");
  if (status.st_uid != 0 && status.st_uid != geteuid())
    fail(Code::denied, "it is writable by others: user {} owns it, who is neither root nor the one who runs fkq",
         status.st_uid);
  std::string bytes = file.read_at(0, status.st_size);
  PluginFile plugin{as_valid_text(path.filename()) + '#' + key_of(bytes), File::in_memory()};
  weaken_unique_symbols(bytes);
  plugin.copy.append(bytes);
  plugin.copy.seal(File::Seal::contents);
  return plugin;
}

}  // namespace fkq
