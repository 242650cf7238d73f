#include "store/tunings/record_copies.h"

#include "kernels/problem/key.h"
#include "store/durable/durable.h"

namespace fkq {
namespace {

constexpr const char* kCopyPrefix = "copy-";

}  // namespace

RecordCopies::RecordCopies(std::filesystem::path folder) : folder_(std::move(folder)) {
  std::error_code missing;
  for (const auto& entry : std::filesystem::directory_iterator(folder_, missing)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(kCopyPrefix) && !entry.path().has_extension()) names_.insert(name);
  }
}

bool RecordCopies::has(const std::string& key) const { return names_.contains(kCopyPrefix + key_of(key)); }

void RecordCopies::set(const std::string& key, const std::optional<std::string>& value) {
  const std::string name = kCopyPrefix + key_of(key);
  const std::string text = fmt::format("{} {}{}", key.size(), key, value.value_or(""));
  if (read_checked(folder_ / name) != text) write_checked(folder_ / name, text, Flush::no);
  names_.insert(name);
}

void RecordCopies::empty_out(const std::string& key) const {
  std::error_code missing;
  if (has(key)) std::filesystem::resize_file(folder_ / (kCopyPrefix + key_of(key)), 0, missing);
}

void RecordCopies::remove(const std::string& key) {
  const std::string name = kCopyPrefix + key_of(key);
  std::filesystem::remove(folder_ / name);
  names_.erase(name);
}

std::map<std::string, std::optional<std::string>> RecordCopies::read_all() const {
  std::map<std::string, std::optional<std::string>> records;
  for (const std::string& name : names_) {
    const auto text = read_checked(folder_ / name);
    if (!text) continue;
    const std::size_t key_start = text->find(' ') + 1;
    const std::size_t key_bytes = std::stoul(*text);
    const std::string value = text->substr(key_start + key_bytes);
    records[text->substr(key_start, key_bytes)] = value.empty() ? std::nullopt : std::optional(value);
  }
  return records;
}

}  // namespace fkq
