// The formats that fkq can tell but not read. Their calls are counted, so that a workload never lacks them unnoticed.
#include <algorithm>
#include <array>

#include "cli/fkq/logs/formats.h"
#include "cli/fkq/logs/words.h"

namespace fkq {
namespace {

/// A line with both marks stands for one call.
struct Signature {
  std::string_view format;
  std::string_view mark;
  std::string_view second_mark;
};

constexpr auto kSignatures = std::to_array<Signature>({
    {"hipblaslt-bench", "hipblaslt-bench", " -"},
    {"rocblas-bench", "rocblas-bench", " -"},
    {"hipBLASLt's trace", "[Trace][rocblaslt_matmul]", ""},
    {"rocBLAS's trace", "rocblas_", "gemm"},
    {"cuBLAS's log", "cuBLAS (v", "emm"},
    {"oneDNN's log", "dnn_verbose,", ",exec,"},
    {"XLA's log", "custom_call_target=", "__cu"},
});

class UnreadFormat final : public LogFormat {
 public:
  bool take(const Line& line, Calls& calls) override {
    const auto* const found = std::ranges::find_if(kSignatures, [&](const Signature& signature) {
      return contains(line.text, signature.mark) && contains(line.text, signature.second_mark);
    });
    if (found == kSignatures.end()) return false;
    calls.skip(fmt::format("call in a format that fkq does not read: {}", found->format));
    return true;
  }
};

}  // namespace

std::unique_ptr<LogFormat> make_unread_format() { return std::make_unique<UnreadFormat>(); }

}  // namespace fkq
