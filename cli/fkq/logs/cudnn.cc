// cuDNN's log has a block for each call of its API, and another for the status that it returns. Only that of
// cudnnBackendExecute tells what ran:
//
//   I! CuDNN (v91900 56) function cudnnBackendExecute() called:
//   i!     executionPlan: type=CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR:
//   i!                 opGraph: type=CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR:
//   i!                     operation: ...
//   i!     variantPack: ...
//   i! Time: ...
#include "cli/fkq/logs/cudnn_graph.h"
#include "cli/fkq/logs/formats.h"
#include "cli/fkq/logs/words.h"

namespace fkq {
namespace {

constexpr std::size_t kLongestGraph = 1 << 20;

class CudnnFormat final : public LogFormat {
 public:
  bool take(const Line& line, Calls& calls) override {
    const std::size_t mark = line.text.find("! ");
    if (mark == std::string_view::npos || mark == 0) return false;
    const std::string_view text = line.text.substr(mark + 2);
    if (text.starts_with("CuDNN (v")) {
      has_begun_ = true;
      if (line.text[mark - 1] == 'I') begin_block(after(text, "function "), calls);
    } else if (!has_begun_ || line.text[mark - 1] != 'i') {
      // Warnings and errors belong to the log, but to no call.
      return has_begun_ && (line.text.starts_with("w!") || line.text.starts_with("e!"));
    } else if (stage_ != Stage::elsewhere) {
      continue_block(text, calls);
    }
    if (line.is_open_ended && stage_ == Stage::elsewhere && !text.ends_with('.')) calls.skip(kCutOff);
    return true;
  }

  void finish(Calls& calls) override {
    if (stage_ != Stage::elsewhere) calls.skip(kCutOff);
  }

 private:
  enum class Stage : std::uint8_t { elsewhere, legacy_call, legacy_search, before_graph, in_graph };

  void begin_block(std::string_view function, Calls& calls) {
    if (stage_ == Stage::in_graph) calls.skip(kUnreadable);
    stage_ = function.starts_with("cudnnBackendExecute()") ? Stage::before_graph : Stage::elsewhere;
    if (function.starts_with("cudnnConvolutionForward()") || function.starts_with("cudnnConvolutionBiasActivation") ||
        function.starts_with("cudnnConvolutionBackward"))
      stage_ = Stage::legacy_call;
    if (function.starts_with("cudnnFindConvolution")) stage_ = Stage::legacy_search;
    graph_.clear();
  }

  void continue_block(std::string_view text, Calls& calls) {
    const std::string_view entry = trimmed(text);
    if (entry.starts_with("status:")) {
      stage_ = Stage::elsewhere;
    } else if (stage_ == Stage::legacy_call) {
      end_block(calls, "call of cuDNN's legacy API");
    } else if (stage_ == Stage::legacy_search) {
      end_block(calls, "search for an algorithm through cuDNN's legacy API");
    } else if (entry.starts_with("variantPack:") || entry.starts_with("Time:")) {
      end_block(calls, stage_ == Stage::in_graph ? "" : "cuDNN call whose graph is not logged");
    } else if (stage_ == Stage::in_graph) {
      if (graph_.append(text).append("\n").size() > kLongestGraph) end_block(calls, "graph longer than 1 MiB");
    } else if (entry.starts_with("opGraph:")) {
      stage_ = Stage::in_graph;
    }
  }

  void end_block(Calls& calls, std::string_view reason_to_skip) {
    reason_to_skip.empty() ? calls.add(graph_, job_from_cudnn_graph, Logger::cudnn) : calls.skip(reason_to_skip);
    stage_ = Stage::elsewhere;
  }

  bool has_begun_ = false;
  Stage stage_ = Stage::elsewhere;
  std::string graph_;
};

}  // namespace

std::unique_ptr<LogFormat> make_cudnn_format() { return std::make_unique<CudnnFormat>(); }

}  // namespace fkq
