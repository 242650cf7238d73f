#include "cli/files/npy.h"

#include <algorithm>
#include <cstring>

#include <fmt/format.h>

#include "kernels/base/fields.h"
#include "kernels/problem/view.h"

namespace fkq {
namespace {

constexpr std::int64_t kLongestHeader = 1 << 20;

/// The header is a Python dictionary of strings, booleans and tuples, which differs from JSON only in spelling.
json::value parse_header(std::string text) try {
  for (char& letter : text) {
    constexpr std::string_view kPython = "'()TFL";
    constexpr std::string_view kJson = "\"[]tf ";
    if (const std::size_t place = kPython.find(letter); place != std::string_view::npos) letter = kJson[place];
  }
  json::value header = parse_json(text);
  for (const char* key : {"descr", "fortran_order", "shape"}) header.at(key);
  return header;
} catch (const std::exception&) {
  fail(Code::bad_file, "its .npy header is damaged");
}

DType dtype_of(const json::value& description) {
  if (!description.is_string()) fail(Code::bad_file, "it holds records: save one field, as a plain array");
  std::string_view code = description.get_string();
  code.remove_prefix(std::min(code.find_first_not_of("<>|="), code.size()));
  const auto* const type = std::ranges::find(kTypeInfos, code, &TypeInfo::npy);
  if (!code.empty() && type != kTypeInfos.end()) return static_cast<DType>(type - kTypeInfos.begin());
  if (code.starts_with('O')) fail(Code::bad_file, "it holds pickled Python objects, which fkq never loads");
  if (code.size() == 2 && (code[0] == 'i' || code[0] == 'u')) {
    fail(Code::bad_file, "it holds {}int{} values: convert them with astype, to int8 or to a float type",
         code[0] == 'u' ? "u" : "", 8 * (code[1] - '0'));
  }
  fail(Code::bad_file, "it holds NumPy type {}: convert it to float16, float32, float64 or int8", mention(description));
}

StoredTensor normalised(const StoredTensor& tensor, bool is_fortran, bool is_big_endian) {
  const int width = size_of(tensor.dtype);
  const std::string stored = tensor.file.read_at(tensor.offset, tensor.bytes());
  const Operand plain = dense(tensor.dtype, tensor.shape);
  Axes axes = layout_axes(Layout::channels_first, plain.rank());
  if (is_fortran) std::ranges::reverse(axes);
  const View source(dense(tensor.dtype, tensor.shape, axes), nullptr);
  const Walk walk(plain);
  std::string values(stored.size(), '\0');
  for (std::int64_t number = 0; number < walk.count; ++number) {
    char* const value = values.data() + number * width;
    std::memcpy(value, stored.data() + source.offset(walk.index(number)) * width, width);
    if (is_big_endian) std::reverse(value, value + width);
  }
  StoredTensor copy{File::in_memory(), 0, tensor.dtype, tensor.shape};
  copy.file.append(values);
  return copy;
}

}  // namespace

StoredTensor read_npy(const File& file) {
  const int version = static_cast<unsigned char>(file.read_at(kNpyMagic.size(), 1)[0]);
  if (version < 1 || version > 3) fail(Code::bad_file, "it is .npy version {}, but fkq reads 1 to 3", version);
  const int length_bytes = version == 1 ? 2 : 4;
  std::int64_t length = 0;
  file.read_at(8, &length, length_bytes);
  if (length > kLongestHeader) fail(Code::bad_file, "its .npy header is damaged");
  const json::value header = parse_header(file.read_at(8 + length_bytes, length));

  const StoredTensor tensor{file, 8 + length_bytes + length, dtype_of(header.at("descr")),
                            to_shape("its shape", header.at("shape"))};
  if (const std::int64_t present = file.size() - tensor.offset; present < tensor.bytes()) {
    fail(Code::bad_file, "it is truncated: shape {} needs {} bytes, but {} follow the header", to_text(tensor.shape),
         tensor.bytes(), present);
  }
  const bool is_fortran = header.at("fortran_order") == json::value(true);
  const bool is_big_endian = header.at("descr").get_string().starts_with('>');
  return is_fortran || is_big_endian ? normalised(tensor, is_fortran, is_big_endian) : tensor;
}

DType npy_dtype(DType dtype) { return info_of(dtype).npy.empty() ? DType::fp32 : dtype; }

std::string npy_header(DType dtype, const Dims& shape) {
  constexpr std::size_t kPreamble = 10;
  std::string text =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}", size_of(dtype) == 1 ? '|' : '<',
                  info_of(dtype).npy, fmt::join(shape, ", "), shape.size() == 1 ? "," : "");
  text.resize(round_up<std::size_t>(kPreamble + text.size() + 1, 64) - kPreamble, ' ');
  text.back() = '\n';
  return std::string(kNpyMagic) + '\1' + '\0' + static_cast<char>(text.size()) + static_cast<char>(text.size() >> 8) +
         text;
}

}  // namespace fkq
