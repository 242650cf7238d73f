// `fkq status --prometheus`. No label holds anything that a user chose.
#include <array>

#include <fmt/format.h>

#include "cli/fkq/commands/commands.h"
#include "cli/sdk/client/client.h"

namespace fkq {
namespace {

struct Metric {
  const char* name;
  const char* type;
  /// In the status.
  const char* key;
  const char* help;
};

constexpr std::array<Metric, 3> kOfDaemon = {
    {{"uptime_seconds", "gauge", "uptime_s", "Time since the daemon started."},
     {"detached_jobs", "gauge", "detached", "Detached jobs without a result."},
     {"history_backlog_rows", "gauge", "history_backlog", "Rows of history that are not on disk yet."}}};

constexpr std::array<Metric, 12> kOfDevice = {
    {{"queued_jobs", "gauge", "queued", "Jobs that wait for their turn, a plan, an input or memory."},
     {"running_jobs", "gauge", "running", "Jobs that the worker has been given."},
     {"jobs_awaiting_memory", "gauge", "awaiting_memory", "Jobs that wait for device memory."},
     {"tuning_tasks", "gauge", "tuning", "Checks and searches that are waiting or running."},
     {"problems_awaiting_search", "gauge", "awaiting_search", "Problems that wait for an idle-time search."},
     {"memory_bytes", "gauge", "memory_bytes", "Device memory that fkq may use."},
     {"resident_bytes", "gauge", "resident_bytes", "Device memory in resident tensors."},
     {"searches_total", "counter", "searches", "Searches that have ended with a choice."},
     {"launches_total", "counter", "launches", "Plans launched, each for one job or for merged ones."},
     {"merged_jobs_total", "counter", "merged_jobs", "Jobs that ran in merged launches."},
     {"replayed_batches_total", "counter", "replays", "Batches that were replayed as a graph."},
     {"worker_restarts_total", "counter", "restarts", "Serving workers that were lost or did not start."}}};

class Page {
 public:
  void begin(const Metric& metric) {
    name_ = fmt::format("fkq_{}", metric.name);
    text += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name_, metric.help, metric.type);
  }

  void add(std::string_view suffix, double value) { text += fmt::format("{}{} {}\n", name_, suffix, value); }

  void add_by_label(const Metric& metric, const json::value& status, std::string_view label) {
    begin(metric);
    for (const auto& item : status.at(metric.key).as_object()) {
      add(fmt::format("{{{}=\"{}\"}}", label, std::string_view(item.key())), item.value().to_number<double>());
    }
  }

  void add_histogram(const Metric& metric, const json::value& status) {
    begin(metric);
    const json::value& histogram = status.at(metric.key);
    const json::array& bounds = histogram.at("bounds").as_array();
    double count = 0;
    for (std::size_t bucket = 0; bucket <= bounds.size(); ++bucket) {
      count += histogram.at("counts").at(bucket).to_number<double>();
      add(fmt::format("_bucket{{le=\"{}\"}}", bucket < bounds.size() ? to_text(bounds[bucket]) : "+Inf"), count);
    }
    add("_sum", number_at(histogram, "sum"));
    add("_count", count);
  }

  /// The same device may have two workers, so the label `worker` is a device's place in the list.
  template <class Measure>
  void add_by_device(const Metric& metric, const json::value& status, const Measure& measure) {
    begin(metric);
    int worker = 0;
    for (const json::value& device : status.at("devices").as_array()) {
      add(fmt::format(R"({{device="{}",worker="{}"}})", string_at(device, "device"), worker++), measure(device));
    }
  }

  std::string text;

 private:
  std::string name_;
};

}  // namespace

void print_metrics(const CommonOptions& common) {
  const json::value status = Client::connect(common.socket, Timeout::on).ask({{"command", "status"}});
  Page page;
  for (const Metric& metric : kOfDaemon) {
    page.begin(metric);
    page.add("", number_at(status, metric.key));
  }
  page.begin({"store_troubles", "gauge", "",
              "Stores that cannot be written, and reports of damage that nobody has acknowledged."});
  page.add("", static_cast<double>(status.at("troubles").as_array().size()));
  page.add_by_label({"jobs_total", "counter", "jobs", "Jobs that have ended."}, status, "state");
  page.add_by_label({"plans_total", "counter", "sources", "Jobs that are done, by where their plan came from."}, status,
                    "source");
  page.begin(
      {"choice_hit_ratio", "gauge", "", "The share of jobs done since the start that found a searched plan waiting."});
  const json::value& sources = status.at("sources");
  const double done = number_at(status.at("jobs"), "done");
  page.add("", done > 0 ? 1 - (number_at(sources, "heuristic") + number_at(sources, "searched")) / done : 0);
  page.add_histogram({"batch_size", "histogram", "batch_sizes", "For each job, how many were dispatched together."},
                     status);
  page.add_histogram({"job_latency_seconds", "histogram", "latencies_s", "From a job's arrival to its result."},
                     status);
  page.add_by_device({"device_up", "gauge", "", "0 while a device is failing or drained."}, status,
                     [](const json::value& device) {
                       const std::string state = string_at(device, "state");
                       return state == "failing" || state.starts_with("drain") ? 0 : 1;
                     });
  for (const Metric& metric : kOfDevice) {
    page.add_by_device(metric, status, [&](const json::value& device) { return number_at(device, metric.key); });
  }
  fmt::print("{}", page.text);
}

}  // namespace fkq
