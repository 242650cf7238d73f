// The commands of `fkq`, apart from how their flags are parsed. Each returns the exit status.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "kernels/base/types.h"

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
  bool detach = false;
};

struct TensorOptions {
  std::string name;
  std::string file;
  std::string device;
  std::string dtype;
  bool last_good = false;
};

/// The values of each flag that was given, by job key.
using JobFlags = std::map<std::string, std::vector<std::string>>;

int submit_files(const CommonOptions& common, const SubmitOptions& options, const std::vector<std::string>& paths);
int submit_flags(const CommonOptions& common, const SubmitOptions& options, Op op, const JobFlags& flags);
int wait_for_jobs(const CommonOptions& common, const std::vector<std::int64_t>& ids, bool removes);
int list_results(const CommonOptions& common);
int show_queue(const CommonOptions& common, std::int64_t limit);
int cancel_jobs(const CommonOptions& common, const std::vector<std::int64_t>& ids);
int put_tensor(const CommonOptions& common, const TensorOptions& options);
int get_tensor(const CommonOptions& common, const TensorOptions& options);
int list_tensors(const CommonOptions& common);
int remove_tensors(const CommonOptions& common, const std::vector<std::string>& names);
/// `action` is "drain" or "resume".
int manage_device(const CommonOptions& common, const std::string& action, const std::string& device);
int run_doctor(const CommonOptions& common, bool acknowledges);
int show_status(const CommonOptions& common, bool as_metrics);
/// The Python package reads this.
int print_tables();
int show_kernels(const CommonOptions& common);
int stop_daemon(const CommonOptions& common);

/// Says what went wrong, on standard error, and returns the exit status for it.
int complain(const std::exception& error);

/// An item that fails is reported, and the others go on.
template <class Item, class Action>
int for_each_item(const std::vector<Item>& items, const Action& action) {
  int status = kAllDone;
  for (std::size_t next = 0; next < items.size() && status != kNoDaemon; ++next) {
    try {
      action(items[next]);
    } catch (const std::exception& error) {
      status = complain(error);
    }
  }
  return status;
}

}  // namespace fkq
