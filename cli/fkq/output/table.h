// What the commands print: tables for people, JSON Lines and CSV.
#pragma once

#include <string>
#include <vector>

#include "daemon/system/printable.h"
#include "kernels/base/json.h"

namespace fkq {

using Row = std::vector<std::string>;

class Table {
 public:
  /// A heading that starts with `>` has its column aligned to the right.
  explicit Table(const Row& headings);

  /// Makes room for `row`, for a table whose rows are printed as they come.
  void fit(const Row& row);
  void print_headings() const { print_row(headings_); }
  void print_row(const Row& row) const;

  void add(Row row);
  /// The rows that were added since the last call, and at first the headings. Later rows may widen the columns.
  void print();

 private:
  Row headings_;
  std::vector<bool> is_right_;
  std::vector<std::size_t> widths_;
  std::vector<Row> rows_;
  bool has_printed_ = false;
};

/// Jobs' results, a row at a time.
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

/// A bar on standard error, if that is a terminal.
class Progress {
 public:
  explicit Progress(std::size_t total);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { hide(); }

  void show(std::size_t done) const;
  /// Call it before printing anything else.
  void hide() const;

 private:
  std::size_t total_;
  bool is_visible_;
};

/// A line on standard error, safe for a terminal.
void remark(const std::string& text);
/// A string as it is, a number as JSON has it, and "-" where the key is missing.
std::string cell(const json::value& object, std::string_view key);
/// Microseconds, with a unit that suits them.
std::string time_cell(const json::value& object, std::string_view key);
std::string format_time(double microseconds);
/// Such as "1 choice" and "2 choices".
std::string counted(std::int64_t count, std::string_view noun);
std::string format_bytes(double bytes);
void print_json(const json::value& value);
void print_json_lines(const json::array& values);
/// The values of `columns` in `row`, and CRLF. Text that would be taken for a formula or a number gets an apostrophe
/// before it.
std::string csv_line(const json::value& row, const Row& columns);
/// Fails if standard output has not taken all that was printed, as on a full disk.
void flush_output();

}  // namespace fkq
