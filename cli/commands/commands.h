// The commands of `fkq`, apart from how their flags are parsed. Each returns the exit status.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "kernels/problem/types.h"

namespace fkq {

inline constexpr int kAllDone = 0;
inline constexpr int kSomeFailed = 1;
inline constexpr int kWrongUsage = 2;
inline constexpr int kNoDaemon = 3;

struct CommonOptions {
  std::string socket;
  bool json = false;
};

struct SubmitOptions {
  bool print = false;
  bool check = false;
};

/// The values of each flag that was given, by job key.
using JobFlags = std::map<std::string, std::vector<std::string>>;

int submit_files(const CommonOptions& common, const SubmitOptions& options, const std::vector<std::string>& paths);
int submit_flags(const CommonOptions& common, const SubmitOptions& options, Op op, const JobFlags& flags);
int show_status(const CommonOptions& common);
int show_history(const CommonOptions& common, std::int64_t limit);
int show_kernels(const CommonOptions& common);
int stop_daemon(const CommonOptions& common);
int list_tunings(const CommonOptions& common);
int show_tuning(const CommonOptions& common, const std::string& key);

}  // namespace fkq
