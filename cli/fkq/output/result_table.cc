#include "cli/fkq/output/result_table.h"

#include <fmt/format.h>

namespace fkq {

ResultTable::ResultTable() : table_({">ID", "NAME", "STATE", "DEVICE", "SHAPE", "DTYPE", ">TIME", "SOURCE", "PLAN"}) {
  table_.fit({"00000", "", "cancelled", "cuda:0", "[000, 000, 000, 000]", "fp16", "000.00 ms", "heuristic"});
}

void ResultTable::print(const json::value& result) const {
  Row row = {cell(result, "id"), cell(result, "name"), cell(result, "state")};
  if (result.at("state") == "done") {
    row.insert(row.end(), {cell(result, "device"), cell(result, "shape"), cell(result, "dtype"),
                           time_cell(result, "device_us"), cell(result, "source"), cell(result, "choice")});
  } else if (const auto* error = result.as_object().if_contains("error")) {
    row.push_back((error->as_object().contains("where") ? cell(*error, "where") + ": " : "") + cell(*error, "message"));
  }
  table_.print_row(row);
  if (const auto* check = result.as_object().if_contains("check")) {
    fmt::print("check {}: {} of {} outputs compared with float64, largest error {:.3g}\n",
               check->at("passed").as_bool() ? "passed" : fmt::format("FAILED with {} wrong", cell(*check, "wrong")),
               cell(*check, "compared"), cell(*check, "outputs"), number_at(*check, "largest_error"));
  }
}

}  // namespace fkq
