// One client of serving.py, on the public client library. It reads a command from each line of standard input, runs
// that load, verifies the results, and writes one line of JSON.
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <random>
#include <sstream>
#include <thread>

#include <fmt/core.h>

#include "fkq/client.h"
#include "kernels/base/number.h"

namespace {

using fkq::DType;
using Clock = std::chrono::steady_clock;

constexpr int kSize = 128;
constexpr int kSets = 256;
constexpr std::size_t kWindow = 1024;

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

class Load {
 public:
  Load() {
    for (int set = 0; set < kSets; ++set) {
      const std::vector<float> a = put_random(name('a', set), kSize, kSize);
      const std::vector<float> b = put_random(name('b', set), kSize, kSize);
      std::vector<float>& product = expected_.emplace_back(kSize * kSize);
      for (int row = 0; row < kSize; ++row) {
        for (int term = 0; term < kSize; ++term) {
          for (int column = 0; column < kSize; ++column)
            product[row * kSize + column] += a[row * kSize + term] * b[term * kSize + column];
        }
      }
      jobs_.push_back(prepare(name('a', set), name('b', set), name('y', set), set == 0 ? "now" : "auto"));
    }
  }

  /// Waits for each job, and pauses for about `gap_ms` after it.
  void one_at_a_time(double seconds, double gap_ms) {
    measure([&] {
      while (seconds_since(start_) < seconds) {
        time_round({next_job()});
        if (gap_ms > 0)
          std::this_thread::sleep_for(
              std::chrono::duration<double, std::milli>(gap_ms * std::uniform_real_distribution(0.8, 1.2)(random_)));
      }
    });
  }

  void pipelined(double seconds, std::int64_t most_jobs) {
    measure([&] {
      while (seconds_since(start_) < seconds && submitted_ < most_jobs) {
        while (session_.pending() < kWindow && submitted_ < most_jobs) session_.submit(next_job());
        while (session_.pending() > kWindow - kSets) await();
      }
    });
  }

  /// Keeps the queue full of large products.
  void flood(double seconds, int size, int depth) {
    put_random(name('f', 0), size, depth);
    put_random(name('f', 1), depth, size);
    const auto job = prepare(name('f', 0), name('f', 1), name('f', 2), "off");
    time_round({job});
    std::cout << "{}" << std::endl;  // NOLINT(performance-avoid-endl): the driver waits for this line.
    measure([&] {
      while (seconds_since(start_) < seconds) {
        while (session_.pending() < 64) session_.submit(job);
        await();
      }
    });
  }

  /// Rounds of `layers` products, each of which reads the last one's output.
  void chain(double seconds, int layers) {
    std::vector<fkq::client::Prepared> jobs;
    for (int layer = 0; layer < layers; ++layer) {
      jobs.push_back(
          prepare(layer == 0 ? name('a', 0) : name('c', layer - 1), name('b', layer), name('c', layer), "off"));
      time_round({jobs.back()});
    }
    measure([&] {
      while (seconds_since(start_) < seconds) time_round(jobs);
    });
  }

 private:
  static std::string name(char kind, int number) { return fmt::format("{}-{}{}", getpid(), kind, number); }

  /// Small integers, so that every sum is exact in fp16.
  std::vector<float> put_random(const std::string& tensor, int rows, int columns) {
    std::vector<float> values(static_cast<std::size_t>(rows) * columns);
    for (float& value : values) value = static_cast<float>(random_() % 5) - 2;
    std::vector<std::uint16_t> halves(values.size());
    fkq::convert(DType::fp32, values.data(), DType::fp16, halves.data(), std::ssize(values));
    session_.put(tensor, "fp16", {rows, columns}, halves.data());
    return values;
  }

  fkq::client::Prepared prepare(const std::string& a, const std::string& b, const std::string& out, const char* tune) {
    return session_.prepare(
        fmt::format(R"({{"op": "gemm", "a": "@{}", "b": "@{}", "out": "@{}", "tune": "{}"}})", a, b, out, tune));
  }

  fkq::client::Prepared next_job() { return jobs_[submitted_++ % kSets]; }

  void await() {
    const fkq::client::Result result = session_.wait();
    if (!result.is_done()) throw fkq::client::Error(result.code, result.message);
    ++done_;
    device_us_ += result.device_us;
  }

  void time_round(const std::vector<fkq::client::Prepared>& jobs) {
    const auto start = Clock::now();
    for (const auto job : jobs) session_.submit(job);
    while (session_.pending() > 0) await();
    round_us_.push_back(1e6 * seconds_since(start));
  }

  /// Each output is removed once it is verified, so the next load has to write it again.
  void verify() {
    std::vector<float> got(kSize * kSize);
    for (int set = 0; set < std::min<std::int64_t>(submitted_, kSets); ++set) {
      fkq::convert(DType::fp16, session_.get(name('y', set)).bytes.data(), DType::fp32, got.data(), std::ssize(got));
      if (got != expected_[set]) throw std::runtime_error(name('y', set) + " is wrong");
      session_.remove(name('y', set));
    }
  }

  template <class Run>
  void measure(const Run& run) {
    submitted_ = done_ = 0;
    device_us_ = 0;
    round_us_.clear();
    start_ = Clock::now();
    run();
    while (session_.pending() > 0) await();
    const double seconds = seconds_since(start_);
    verify();
    std::ranges::sort(round_us_);
    const auto quantile = [&](double share) {
      return round_us_.empty() ? 0 : round_us_[static_cast<std::size_t>(share * static_cast<double>(round_us_.size()))];
    };
    fmt::print(R"({{"jobs": {}, "seconds": {}, "median_us": {}, "p99_us": {}, "device_us": {}}})"
               "\n",
               done_, seconds, quantile(0.5), quantile(0.99), device_us_ / static_cast<double>(done_));
    std::fflush(stdout);
  }

  fkq::client::Session session_;
  std::minstd_rand random_{std::random_device()()};
  std::vector<fkq::client::Prepared> jobs_;
  std::vector<std::vector<float>> expected_;
  Clock::time_point start_;
  std::int64_t submitted_ = 0;
  std::int64_t done_ = 0;
  double device_us_ = 0;
  std::vector<double> round_us_;
};

}  // namespace

int main() try {
  Load load;
  for (std::string line; std::getline(std::cin, line);) {
    std::string command;
    double seconds = 0;
    int first = 0;
    int second = 0;
    std::istringstream(line) >> command >> seconds >> first >> second;
    if (command == "wait") load.one_at_a_time(seconds, first);
    if (command == "pipeline") load.pipelined(seconds, first > 0 ? first : std::numeric_limits<std::int64_t>::max());
    if (command == "flood") load.flood(seconds, first, second);
    if (command == "chain") load.chain(seconds, first);
  }
} catch (const std::exception& error) {
  std::cerr << "fkq-serving-client: " << error.what() << '\n';
  return 1;
}
