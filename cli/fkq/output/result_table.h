// Jobs' results for people, a row at a time.
#pragma once

#include "cli/fkq/output/table.h"

namespace fkq {

class ResultTable {
 public:
  ResultTable();

  /// Makes room for a job's name. Call it before `print_headings`.
  void fit(const std::string& name) { table_.fit({"", name.substr(0, kLongestFitted)}); }
  void print_headings() const { table_.print_headings(); }
  void print(const json::value& result) const;

 private:
  static constexpr std::size_t kLongestFitted = 40;

  Table table_;
};

}  // namespace fkq
