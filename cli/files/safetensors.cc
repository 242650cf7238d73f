#include "cli/files/safetensors.h"

#include <algorithm>
#include <numeric>

#include "kernels/base/fields.h"

namespace fkq {
namespace {

constexpr std::int64_t kLengthBytes = 8;
constexpr std::int64_t kLongestJson = 100'000'000;
constexpr std::int64_t kWidestType = 8;

struct Header {
  json::object tensors;
  json::value metadata;
  std::int64_t data_start = 0;
};

[[noreturn]] void fail_as_damaged() { fail(Code::bad_file, "its safetensors header is damaged"); }

/// A damaged length takes in what is no text, which is noticed without reading all that it claims.
json::value read_json(const File& file, std::int64_t offset, std::int64_t length) {
  constexpr std::int64_t kPieceBytes = 1 << 20;
  std::string text;
  for (std::int64_t done = 0; done < length; done += kPieceBytes) {
    const std::string piece = file.read_at(offset + done, std::min(kPieceBytes, length - done));
    text += piece;
    if (piece.find('\0') != std::string::npos) break;
  }
  return parse_json(text);
}

Header read_header(const File& file) {
  std::int64_t length = 0;
  file.read_at(0, &length, kLengthBytes);
  if (length < 2 || length > kLongestJson) fail_as_damaged();
  if (kLengthBytes + length > file.size()) fail(Code::bad_file, "it is truncated within its safetensors header");
  json::value contents = read_json(file, kLengthBytes, length);
  if (!contents.is_object()) fail_as_damaged();
  Header header{std::move(contents.get_object()), {}, kLengthBytes + length};
  header.metadata = header.tensors[kSafetensorsMetadata];
  header.tensors.erase(kSafetensorsMetadata);
  return header;
}

/// Where a tensor starts and ends, counted from the header's end.
std::pair<std::int64_t, std::int64_t> offsets_in(const json::value& entry) {
  const json::array* const offsets = member_or_null(entry, "data_offsets").if_array();
  if (offsets == nullptr || offsets->size() != 2) fail_as_damaged();
  const std::int64_t first = to_integer("data_offsets", offsets->at(0), 0, kMostElements * kWidestType);
  return {first, to_integer("data_offsets", offsets->at(1), first, kMostElements * kWidestType)};
}

const json::value& entry_for(const json::object& tensors, const std::string& name) {
  if (const auto* entry = tensors.if_contains(name)) return *entry;
  std::vector<std::string_view> names;
  for (const auto& item : tensors) names.push_back(item.key());
  return tensors.at(pick_name(names, name));
}

}  // namespace

StoredTensor read_safetensors(const File& file, const std::string& name) {
  const Header header = read_header(file);
  const json::value& description = entry_for(header.tensors, name);
  const auto [first, last] = offsets_in(description);
  const json::object& entry = description.get_object();
  if (!entry.contains("shape")) fail_as_damaged();
  const std::string type_name = Fields(entry).text("dtype").value_or("");
  const auto* const type = std::ranges::find(kTypeInfos, type_name, &TypeInfo::safetensors);
  if (type == kTypeInfos.end())
    fail(Code::bad_file, "the tensor is of type {:.32}: convert it to one that a job takes, such as F32", type_name);

  StoredTensor tensor{file, header.data_start + first, static_cast<DType>(type - kTypeInfos.begin()),
                      to_shape("its shape", entry.at("shape"))};
  if (last - first != tensor.bytes()) {
    fail(Code::bad_file, "its header gives {} bytes to a tensor that needs {}", last - first, tensor.bytes());
  }
  if (tensor.offset + tensor.bytes() > file.size()) {
    fail(Code::bad_file, "it is truncated: the tensor ends at byte {}, but the file at {}",
         tensor.offset + tensor.bytes(), file.size());
  }
  return tensor;
}

std::string find_shard(const File& index, const std::string& name) {
  if (index.size() > kLongestJson)
    fail(Code::bad_file, "it is longer than {} bytes, so it is no checkpoint's index", kLongestJson);
  const json::value contents = read_json(index, 0, index.size());
  const json::object* const shards = member_or_null(contents, "weight_map").if_object();
  if (shards == nullptr) fail(Code::bad_file, "it has no weight_map, so it is no checkpoint's index");
  const json::value& shard = entry_for(*shards, name);
  if (!shard.is_string() || shard.get_string().ends_with(".json"))
    fail(Code::bad_file, "its weight_map gives {} as a shard", mention(shard));
  return std::string(shard.get_string());
}

SafetensorsContents::SafetensorsContents(const File& file) {
  const Header header = read_header(file);
  metadata_ = header.metadata;
  std::int64_t end = header.data_start;
  for (const auto& item : header.tensors) {
    const auto [first, last] = offsets_in(item.value());
    tensors_[item.key()] = {item.value().get_object(), file, header.data_start + first, last - first};
    end = std::max(end, header.data_start + last);
  }
  if (end != file.size()) fail(Code::bad_file, "its tensors end at byte {}, but the file at {}", end, file.size());
}

void SafetensorsContents::put(const std::string& name, const StoredTensor& tensor) {
  const json::object description = {{"dtype", info_of(tensor.dtype).safetensors}, {"shape", to_array(tensor.shape)}};
  tensors_[name] = {description, tensor.file, tensor.offset, tensor.bytes()};
}

void SafetensorsContents::write(const FileDraft& draft) const {
  // The format allows no gaps, so it is the order that aligns each tensor to its type.
  std::vector<const std::pair<const std::string, Tensor>*> order;
  order.reserve(tensors_.size());
  for (const auto& named : tensors_) order.push_back(&named);
  std::ranges::stable_sort(order, std::greater(),
                           [](const auto* named) { return std::gcd(named->second.bytes, kWidestType); });

  json::object header;
  if (!metadata_.is_null()) header[kSafetensorsMetadata] = metadata_;
  std::int64_t offset = 0;
  for (const auto* named : order) {
    json::object description = named->second.description;
    description["data_offsets"] = json::array{offset, offset + named->second.bytes};
    header[named->first] = std::move(description);
    offset += named->second.bytes;
  }
  std::string text = to_text(header);
  const std::int64_t length = round_up(std::ssize(text), kWidestType);
  if (length > kLongestJson) fail(Code::bad_file, "a safetensors header cannot be longer than {} bytes", kLongestJson);
  text.resize(length, ' ');
  draft.append(std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + text);
  for (const auto* named : order) draft.append(named->second.file, named->second.offset, named->second.bytes);
}

}  // namespace fkq
