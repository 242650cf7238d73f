#include "store/durable/damage.h"

#include <fcntl.h>

#include <algorithm>
#include <sstream>
#include <utility>

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include "kernels/plan/result.h"
#include "store/durable/durable.h"

namespace fkq {
namespace {

/// An empty file fits on a full disk, and tells the next daemon that there was more to report.
std::filesystem::path unsaved_mark_of(const std::filesystem::path& reports) { return reports.string() + ".unsaved"; }

}  // namespace

std::string move_aside(const std::filesystem::path& path, const Damage& damage,
                       const std::vector<std::string>& suffixes) {
  const std::string stem = fmt::format("{}.damaged-{:%Y%m%dT%H%M%S}", path.string(), fmt::gmtime(std::time(nullptr)));
  std::string aside = stem;
  for (int copy = 2; std::filesystem::exists(aside); ++copy) aside = fmt::format("{}-{}", stem, copy);
  for (const std::string& suffix : suffixes) {
    if (std::filesystem::exists(path.string() + suffix))
      std::filesystem::rename(path.string() + suffix, aside + suffix);
  }
  std::filesystem::rename(path, aside);
  return fmt::format("{} is damaged, so it was moved to {} ({}).", path.string(), aside, damage.what());
}

void log_damage(const std::string& report) { spdlog::error("{}", report); }

bool DamageReports::exist_at(const std::filesystem::path& path) {
  std::error_code unreadable;
  return std::filesystem::exists(path, unreadable) || std::filesystem::exists(unsaved_mark_of(path), unreadable);
}

DamageReports::DamageReports(std::filesystem::path path) : path_(std::move(path)) {
  const bool has_unsaved = std::filesystem::exists(unsaved_mark_of(path_));
  if (const auto text = read_checked(path_)) {
    std::istringstream lines(*text);
    for (std::string line; std::getline(lines, line);) reports_.push_back(line);
  } else if (std::filesystem::exists(path_)) {
    add(move_aside(path_, Damage("its checksum is wrong")) + " Earlier reports of damage are lost from this list.");
  }
  if (has_unsaved) add("Damage was found earlier, and its report could not be kept. The daemon's log has it.");
}

void DamageReports::add(const std::string& report) {
  // The log has the later ones.
  constexpr std::size_t kMostReports = 1000;
  // It may quote damaged bytes.
  std::string line = as_valid_text(report);
  std::ranges::replace_if(line, [](unsigned char byte) { return byte < ' '; }, ' ');
  log_damage(line);
  {
    const std::scoped_lock lock(mutex_);
    if (reports_.size() >= kMostReports) return;
    reports_.push_back(fmt::format("{:%FT%TZ}: {}", fmt::gmtime(std::time(nullptr)), line));
    is_saved_ = false;
  }
  save();
}

ReportDamage DamageReports::reporter() {
  return [this](const std::string& report) { add(report); };
}

std::vector<std::string> DamageReports::list() const {
  const std::scoped_lock lock(mutex_);
  return reports_;
}

std::vector<std::string> DamageReports::acknowledge() {
  const std::scoped_lock lock(mutex_);
  std::filesystem::remove(path_);
  std::filesystem::remove(unsaved_mark_of(path_));
  is_saved_ = true;
  return std::exchange(reports_, {});
}

void DamageReports::save() try {
  const std::scoped_lock lock(mutex_);
  if (is_saved_) return;
  File::open(unsaved_mark_of(path_), O_WRONLY | O_CREAT, Code::store_fault);
  write_checked(path_, fmt::to_string(fmt::join(reports_, "\n")), Flush::yes);
  std::filesystem::remove(unsaved_mark_of(path_));
  is_saved_ = true;
} catch (const std::exception& error) {
  spdlog::warn("the reports of damage are not on disk yet: {}", error.what());
}

}  // namespace fkq
