#include "cli/files/safetensors.h"

#include <algorithm>

#include "kernels/problem/fields.h"

namespace fkq {
namespace {

/// In the order of `DType`.
constexpr std::array<std::string_view, 8> kTypeNames = {"F64", "F32", "F16", "BF16", "F8_E4M3", "F8_E5M2", "I8", "I32"};
constexpr std::int64_t kLengthBytes = 8;
constexpr std::int64_t kLongestJson = 100'000'000;

struct Header {
  json::object tensors;
  std::int64_t data_start = 0;
};

Header read_header(const File& file) {
  std::int64_t length = 0;
  file.read_at(0, &length, kLengthBytes);
  if (length < 2 || length > kLongestJson) fail(Code::bad_file, "its safetensors header is damaged");
  json::value header = parse_json(file.read_at(kLengthBytes, length));
  if (!header.is_object()) fail(Code::bad_file, "its safetensors header is damaged");
  header.get_object().erase("__metadata__");
  return {std::move(header.get_object()), kLengthBytes + length};
}

const json::value& entry_for(const json::object& tensors, const std::string& name) {
  if (const auto* entry = tensors.if_contains(name)) return *entry;
  if (tensors.empty()) fail(Code::bad_file, "it holds no tensor");
  if (name.empty() && tensors.size() == 1) return tensors.begin()->value();
  std::vector<std::string_view> names;
  for (const auto& item : tensors) names.push_back(item.key());
  if (name.empty())
    fail(Code::bad_file, "it holds {} tensors: name one after a colon, such as :{}", names.size(), names.front());
  fail(Code::bad_file, "it has no tensor named {}; the nearest is {}", name, nearest(name, names));
}

}  // namespace

StoredTensor read_safetensors(const File& file, const std::string& name) {
  const Header header = read_header(file);
  const auto* entry = entry_for(header.tensors, name).if_object();
  const auto* offsets = entry != nullptr ? entry->if_contains("data_offsets") : nullptr;
  if (offsets == nullptr || !offsets->is_array() || offsets->get_array().size() != 2 || !entry->contains("shape")) {
    fail(Code::bad_file, "its safetensors header is damaged");
  }
  const std::string type_name = Fields(*entry).text("dtype").value_or("");
  const auto* const type = std::ranges::find(kTypeNames, type_name);
  if (type == kTypeNames.end())
    fail(Code::bad_file, "the tensor is of type {:.32}: convert it to int8 or to a float type", type_name);

  const auto offset = [&](int which) { return to_integer("data_offsets", offsets->at(which), 0, kMostElements * 8); };
  StoredTensor tensor{file, header.data_start + offset(0), static_cast<DType>(type - kTypeNames.begin()),
                      to_shape("its shape", entry->at("shape"))};
  if (offset(1) - offset(0) != tensor.bytes()) {
    fail(Code::bad_file, "its header gives {} bytes to a tensor that needs {}", offset(1) - offset(0), tensor.bytes());
  }
  if (tensor.offset + tensor.bytes() > file.size()) {
    fail(Code::bad_file, "it is truncated: the tensor ends at byte {}, but the file at {}",
         tensor.offset + tensor.bytes(), file.size());
  }
  return tensor;
}

std::string find_shard(const File& index, const std::string& name) {
  const json::value contents = parse_json(index.read_at(0, std::min(index.size(), kLongestJson)));
  const auto* shards = contents.is_object() ? contents.get_object().if_contains("weight_map") : nullptr;
  if (shards == nullptr || !shards->is_object())
    fail(Code::bad_file, "it has no weight_map, so it is no checkpoint's index");
  const json::value& shard = entry_for(shards->get_object(), name);
  if (!shard.is_string() || shard.get_string().ends_with(".json"))
    fail(Code::bad_file, "its weight_map gives {} as a shard", mention(shard));
  return std::string(shard.get_string());
}

bool holds_other_tensors(const File& file, const std::string& name) try {
  const Header header = read_header(file);
  return header.tensors.size() > header.tensors.count(name);
} catch (const Error&) {
  return false;
}

std::string safetensors_header(const std::string& name, DType dtype, const Dims& shape) {
  const json::object entry = {{"dtype", kTypeNames.at(static_cast<std::size_t>(dtype))},
                              {"shape", to_array(shape)},
                              {"data_offsets", json::array{0, product(shape) * size_of(dtype)}}};
  std::string text = to_text(json::object{{name, entry}});
  const std::int64_t length = round_up(std::ssize(text), kLengthBytes);
  text.resize(length, ' ');
  return std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + text;
}

}  // namespace fkq
