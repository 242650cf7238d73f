// Runs a small layer through fkqd: first on resident tensors, then on shared memory.
#include <fkq/client.h>

#include <cstdio>
#include <cstring>

namespace {

using fkq::client::Session;
using Matrix = std::vector<float>;

constexpr int kSide = 64;
constexpr int kValues = kSide * kSide;
constexpr std::size_t kBytes = kValues * sizeof(float);

/// Small integers, so that every device gives the exact product.
Matrix pattern(int period) {
  Matrix values(kValues);
  for (int i = 0; i < kValues; ++i) values[i] = static_cast<float>(i % period - 2);
  return values;
}

void check(const void* output, const Matrix& x, const Matrix& w) {
  Matrix expected(kValues);
  for (int i = 0; i < kValues; ++i) {
    for (int k = 0; k < kSide; ++k) expected[i] += x[i / kSide * kSide + k] * w[k * kSide + i % kSide];
  }
  Matrix actual(kValues);
  std::memcpy(actual.data(), output, kBytes);
  if (actual != expected) throw std::runtime_error("the product is wrong");
}

void wait_for_all(Session& session) {
  while (session.pending() > 0) {
    if (const auto result = session.wait(); !result.is_done()) throw fkq::client::Error(result.code, result.message);
  }
}

void run_on_resident_tensors(Session& session, const Matrix& w) {
  const Matrix x = pattern(5);
  session.put("example_x", "fp32", {kSide, kSide}, x.data());
  const auto layer = session.prepare(R"({"op": "gemm", "a": "@example_x", "b": "@example_w", "out": "@example_y"})");
  // Jobs that are submitted without waiting travel, and run, in batches.
  for (int i = 0; i < 100; ++i) session.submit(layer);
  wait_for_all(session);
  check(session.get("example_y").bytes.data(), x, w);
  std::puts("100 jobs on resident tensors: correct");
}

void run_on_shared_memory(Session& session, const Matrix& w) {
  const auto memory = session.share(2 * kBytes);
  const auto at = [&](std::size_t offset) {
    return R"({"memory": )" + std::to_string(memory.number) + R"(, "offset": )" + std::to_string(offset);
  };
  const auto layer = session.prepare(R"({"op": "gemm", "b": "@example_w", "a": )" + at(0) +
                                     R"(, "file_dtype": "fp32", "file_shape": [64, 64]}, "out": )" + at(kBytes) + "}}");
  for (const int period : {3, 6, 9}) {
    const Matrix x = pattern(period);
    std::memcpy(memory.data.get(), x.data(), kBytes);
    session.submit(layer);
    wait_for_all(session);
    check(memory.data.get() + kBytes, x, w);
  }
  std::puts("3 jobs on shared memory: correct");
}

}  // namespace

int main() try {
  Session session;
  const Matrix w = pattern(7);
  session.put("example_w", "fp32", {kSide, kSide}, w.data());
  run_on_resident_tensors(session, w);
  run_on_shared_memory(session, w);
  // Resident tensors outlive the session.
  for (const char* name : {"example_w", "example_x", "example_y"}) session.remove(name);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "example: %s\n", error.what());
  return 1;
}
