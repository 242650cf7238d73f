// FasterTransformer's gemm_config.in has a header, and then a row for each GEMM of m tokens and n output features:
//
//   batch_size, seq_len, head_num, size_per_head dataType ### batchCount, n, m, k, algoId, ...
//   8 128 12 64 1 ### 1 768 1024 768 21 0 15 0 0 0 0 12 0.0213
//
// In igemm_config.in, m comes before n. Neither says which factors are transposed.
#include <algorithm>
#include <array>

#include "cli/fkq/logs/formats.h"
#include "cli/fkq/logs/job_writing.h"
#include "cli/fkq/logs/words.h"

namespace fkq {
namespace {

constexpr std::string_view kFastertransformerSeparators = ", \t";
constexpr std::array kTypes = {DType::fp32, DType::fp16, DType::bf16, DType::int8, DType::fp8_e4m3};

/// `call` is the type's number, the batch, m, n and k.
json::object job_from_fastertransformer(std::string_view call) {
  const Words words = split(call, kFastertransformerSeparators);
  const std::int64_t type = to_count(words.at(0));
  if (type >= std::ssize(kTypes)) leave_out_type(words[0]);
  const DType dtype = kTypes.at(type);
  const std::int64_t batch = to_count(words.at(1));
  const std::int64_t m = to_count(words.at(2));
  const std::int64_t n = to_count(words.at(3));
  const std::int64_t k = to_count(words.at(4));
  const DType out_dtype = is_fp8(dtype) ? DType::bf16 : dtype == DType::int8 ? DType::int32 : dtype;
  return gemm_job(matrices(dtype, batch, m, k, k), false, matrices(dtype, batch, k, n, n), false, out_dtype);
}

class FastertransformerFormat final : public LogFormat {
 public:
  bool take(const Line& line, Calls& calls) override {
    const std::size_t mark = line.text.find("###");
    if (mark == std::string_view::npos) {
      const bool is_cut_row = line.is_open_ended && has_m_first_ && as_count(before_any(line.text, " "));
      if (is_cut_row) calls.skip(kCutOff);
      return is_cut_row;
    }
    const Words model = split(line.text.substr(0, mark), kFastertransformerSeparators);
    const Words gemm = split(line.text.substr(mark + 3), kFastertransformerSeparators);
    if (gemm.size() >= 4 && gemm[0] == "batchCount") {
      has_m_first_ = gemm[1] == "m";
      return true;
    }
    if (model.size() != 5 || !std::ranges::all_of(model, [](auto word) { return as_count(word).has_value(); }))
      return false;
    if (line.is_open_ended && gemm.size() <= 4) {
      calls.skip(kCutOff);
    } else if (gemm.size() < 4) {
      calls.skip(kUnreadable);
    } else {
      // Without a header, only the type tells the two files apart.
      const int m = has_m_first_.value_or(model[4] == "3") ? 1 : 2;
      calls.add(fmt::format("{} {} {} {} {}", model[4], gemm[0], gemm[m], gemm[3 - m], gemm[3]),
                job_from_fastertransformer);
    }
    return true;
  }

 private:
  std::optional<bool> has_m_first_;
};

}  // namespace

std::unique_ptr<LogFormat> make_fastertransformer_format() { return std::make_unique<FastertransformerFormat>(); }

}  // namespace fkq
