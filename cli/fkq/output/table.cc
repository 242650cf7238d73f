#include "cli/fkq/output/table.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <utility>

#include <fmt/format.h>

#include "kernels/base/error.h"

namespace fkq {
namespace {

std::size_t width_of(const std::string& text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; });
}

}  // namespace

Table::Table(const Row& headings) : widths_(headings.size()) {
  for (const std::string& heading : headings) {
    is_right_.push_back(heading.starts_with('>'));
    headings_.push_back(heading.substr(is_right_.back() ? 1 : 0));
  }
  fit(headings_);
}

void Table::fit(const Row& row) {
  for (std::size_t column = 0; column < row.size(); ++column)
    widths_[column] = std::max(widths_[column], width_of(row[column]));
}

void Table::print_row(const Row& row) const {
  std::string line;
  for (std::size_t column = 0; column < row.size(); ++column) {
    const std::string text = printable(row[column]);
    const std::string gap(widths_[column] - std::min(widths_[column], width_of(text)), ' ');
    line.append(is_right_[column] ? gap + text : text + gap).append("  ");
  }
  line.erase(line.find_last_not_of(' ') + 1);
  fmt::print("{}\n", line);
}

void Table::add(Row row) {
  fit(row);
  rows_.push_back(std::move(row));
}

void Table::print() {
  if (!std::exchange(has_printed_, true)) print_headings();
  for (const Row& row : std::exchange(rows_, {})) print_row(row);
}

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

Progress::Progress(std::size_t total) : total_(total), is_visible_(total > 1 && isatty(STDERR_FILENO) != 0) {}

void Progress::show(std::size_t done) const {
  constexpr std::size_t kWidth = 30;
  if (is_visible_)
    fmt::print(stderr, "\r[{:<{}}] {}/{}", std::string(done * kWidth / total_, '#'), kWidth, done, total_);
}

void Progress::hide() const {
  if (is_visible_) std::fputs("\r\033[K", stderr);
}

void remark(const std::string& text) { std::fprintf(stderr, "fkq: %s\n", printable(text).c_str()); }

std::string cell(const json::value& object, std::string_view key) {
  const auto* value = object.as_object().if_contains(key);
  if (value == nullptr) return "-";
  return value->is_string() ? std::string(value->get_string()) : to_text(*value);
}

std::string time_cell(const json::value& object, std::string_view key) {
  return object.as_object().contains(key) ? format_time(number_at(object, key)) : "-";
}

std::string format_time(double microseconds) {
  if (microseconds < 1e3) return fmt::format("{:.1f} us", microseconds);
  return microseconds < 1e6 ? fmt::format("{:.2f} ms", microseconds / 1e3)
                            : fmt::format("{:.2f} s", microseconds / 1e6);
}

std::string counted(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string format_bytes(double bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB"};
  std::size_t unit = 0;
  for (; bytes >= 1024 && unit + 1 < kUnits.size(); ++unit) bytes /= 1024;
  return fmt::format("{:.{}f} {}", bytes, unit == 0 ? 0 : 1, kUnits.at(unit));
}

void print_json(const json::value& value) { fmt::print("{}\n", printable_json(to_text(value))); }

void print_json_lines(const json::array& values) { std::ranges::for_each(values, print_json); }

void flush_output() {
  if (std::fflush(stdout) != 0) fail_with_errno(Code::bad_file, "cannot write the output");
  if (std::ferror(stdout) != 0) fail(Code::bad_file, "cannot write the output");
}

}  // namespace fkq
