// What becomes of a store that cannot be read, and how people hear of it.
#pragma once

#include <filesystem>
#include <functional>
#include <mutex>
#include <vector>

#include "kernels/base/error.h"

namespace fkq {

/// Unlike a full disk, it does not pass.
class Damage : public Error {
 public:
  explicit Damage(const std::string& message) : Error(Code::store_fault, message) {}
};

/// Renames `path` to PATH.damaged-TIME, and with it the files whose names add one of `suffixes`. Nothing is deleted.
/// Returns the start of a report, which says so.
std::string move_aside(const std::filesystem::path& path, const Damage& damage,
                       const std::vector<std::string>& suffixes = {});

/// Takes a sentence or two about what was damaged and what is lost. Any thread may call it.
using ReportDamage = std::function<void(const std::string&)>;

/// For a store that has no `DamageReports`.
void log_damage(const std::string& report);

/// The reports that nobody has acknowledged yet, one a line in a file. Thread-safe.
class DamageReports {
 public:
  [[nodiscard]] static bool exist_at(const std::filesystem::path& path);

  explicit DamageReports(std::filesystem::path path);
  DamageReports(const DamageReports&) = delete;
  DamageReports& operator=(const DamageReports&) = delete;
  ~DamageReports() { save(); }

  /// Also logs it. On a full disk it waits in memory for `save`, and an empty file marks that a report is missing.
  void add(const std::string& report);
  [[nodiscard]] ReportDamage reporter();
  /// Each starts with its time.
  [[nodiscard]] std::vector<std::string> list() const;
  /// Forgets the reports, and returns them.
  std::vector<std::string> acknowledge();
  void save();

 private:
  std::filesystem::path path_;
  mutable std::mutex mutex_;
  std::vector<std::string> reports_;
  bool is_saved_ = true;
};

}  // namespace fkq
