#include "cli/fkq/commands/job_flags.h"

#include <algorithm>

#include "kernels/job/fields.h"
#include "kernels/job/job.h"

namespace fkq {
namespace {

const FlagSpec& spec_for(std::string_view key) {
  static const std::vector<FlagSpec> kSpecs = {
      {"a", "TENSOR", "The left factor: a file, @NAME, a shape such as 64x128, or JSON"},
      {"b", "TENSOR", "The right factor"},
      {"c", "TENSOR", "Added, times beta"},
      {"scale_a", "TENSOR", "A factor for each row"},
      {"scale_b", "TENSOR", "A factor for each column"},
      {"trans_a", "", "Swap the last two axes of a"},
      {"trans_b", "", "Swap the last two axes of b"},
      {"beta", "NUMBER", "Multiplies c"},
      {"sparse", "WORD", "a or b: that factor is 2:4 sparse along k"},
      {"m", "NUMBER", "Rows of a generated a"},
      {"n", "NUMBER", "Columns of a generated b"},
      {"k", "NUMBER", "The inner size of generated factors"},
      {"x", "TENSOR", "The input: a file, @NAME, a shape such as 1x3x224x224, or JSON"},
      {"w", "TENSOR", "The filters"},
      {"residual", "TENSOR", "Added before the activation"},
      {"layout", "WORD", "nchw or nhwc"},
      {"w_layout", "WORD", "The layout of w, where it differs"},
      {"stride", "LIST", "One number, or one for each axis"},
      {"dilation", "LIST", "One number, or one for each axis"},
      {"padding", "LIST", "Numbers, same, valid, or pairs such as [[0,1],[0,1]]"},
      {"groups", "NUMBER", "Groups of channels"},
      {"out", "FILE", "Where the result goes: a file or @NAME; with --split, a list"},
      {"bias", "TENSOR", "Added to each column or channel"},
      {"alpha", "NUMBER", "Multiplies the product"},
      {"activation", "WORD", "relu, relu6, relux, sigmoid, tanh, silu, gelu or gelu_tanh"},
      {"clip", "NUMBER", "The upper limit of relux"},
      {"dtype", "WORD", "fp64, fp32, fp16, bf16, fp8_e4m3, fp8_e5m2 or int8"},
      {"out_dtype", "WORD", "The type of the result"},
      {"split", "LIST", "Sizes into which the output's channels are cut"},
      {"tune", "WORD", "auto, now, exhaustive or off"},
      {"allow_tf32", "", "Let fp32 products round their factors to TF32"},
      {"deterministic", "", "The same bits on every run"},
      {"family", "WORD", "Use only this kernel family"},
      {"workspace_limit", "SIZE", "Bytes, or a size such as 256MiB"},
      {"name", "WORD", "A label"},
      {"device", "WORD", "A device to insist on, such as cuda:1"},
      {"priority", "NUMBER", "Higher runs first among your jobs"},
      {"calls", "NUMBER", "How often your workload runs this job"}};
  const auto found = std::ranges::find(kSpecs, key, &FlagSpec::key);
  if (found == kSpecs.end()) fail(Code::internal, "the job key {} has no flag", key);
  return *found;
}

/// Text that is not JSON stays a string, which the job parser then refuses by name.
json::value json_or(const std::string& text, const std::string& otherwise) try {
  return parse_json(text);
} catch (const Error&) {
  return json::value(otherwise);
}

json::value as_list(const std::string& text) {
  std::string numbers = text;
  std::ranges::replace(numbers, 'x', ',');
  return json_or(text.starts_with('[') ? text : "[" + numbers + "]", text);
}

/// Whole numbers are a shape. Nested lists, and numbers with a point or a sign, are values.
json::value as_tensor(const std::string& text) {
  if (text.starts_with('{')) return parse_json(text);
  if (text.empty() || (!text.starts_with('[') && text.find_first_not_of("0123456789x,.-") != std::string::npos))
    return json::value(text);
  json::value list = as_list(text);
  const bool has_values =
      list.is_array() && (text.find_first_of(".-") != std::string::npos || text.find('[', 1) != std::string::npos);
  return has_values ? json::object{{"values", list}} : list;
}

json::value as_outputs(const std::vector<std::string>& texts, bool is_split) {
  json::array outputs;
  for (const std::string& text : texts) {
    if (text.starts_with('{')) {
      outputs.push_back(parse_json(text));
      continue;
    }
    for (std::size_t start = 0, end = 0; end != std::string::npos; start = end + 1) {
      end = is_split ? text.find(',', start) : std::string::npos;
      outputs.emplace_back(text.substr(start, end - start));
    }
  }
  return outputs.size() == 1 ? outputs[0] : outputs;
}

json::value value_of(const std::string& kind, const std::string& text) {
  if (kind == "TENSOR") return as_tensor(text);
  if (kind == "LIST") return as_list(text);
  if (kind == "WORD") return json::value(text);
  if (kind != "NUMBER") return json_or(text, text);
  char* end = nullptr;
  const double number = std::strtod(text.c_str(), &end);
  return text.empty() || *end != '\0' ? json::value(text) : json::value(number);
}

/// Replaces `m`, `n` and `k` by the shapes that they stand for.
void generate_factors(json::object& job) {
  const auto generate = [&](const char* factor, const char* rows, const char* columns) {
    const char* const own = factor[0] == 'a' ? "m" : "n";
    if (job.contains(factor) && job.contains(own)) refuse("--{} and --{} cannot both be given", factor, own);
    if (job.contains(factor) || (!job.contains(own) && !job.contains("k"))) return;
    if (!job.contains(own) || !job.contains("k")) refuse("a generated {} needs both --{} and --k", factor, own);
    const bool transposed = Fields(job).flag(std::string("trans_") + factor);
    const json::array shape = {job.at(transposed ? columns : rows), job.at(transposed ? rows : columns)};
    job[factor] = shape;
  };
  if (job.contains("a") && job.contains("b") && job.contains("k")) refuse("--k cannot be given with both --a and --b");
  generate("a", "m", "k");
  generate("b", "k", "n");
  for (const char* size : {"m", "n", "k"}) job.erase(size);
}

}  // namespace

std::vector<FlagSpec> flag_specs(Op op) {
  std::vector<std::string_view> keys = job_keys(op);
  std::erase(keys, "op");
  if (op == Op::gemm) keys.insert(keys.begin() + 2, {"m", "n", "k"});
  std::vector<FlagSpec> specs(keys.size());
  std::ranges::transform(keys, specs.begin(), spec_for);
  return specs;
}

json::object job_from_flags(Op op, const JobFlags& flags) {
  json::object job = {{"op", name_of(op)}};
  for (const auto& [key, texts] : flags) {
    if (key != "out" && texts.size() > 1) refuse("--{} is given twice", key);
    job[key] = key == "out" ? as_outputs(texts, flags.contains("split")) : value_of(spec_for(key).kind, texts.front());
  }
  generate_factors(job);
  return job;
}

}  // namespace fkq
