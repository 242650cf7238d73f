#pragma once

#include <gmock/gmock.h>

#include "kernels/cuda/cuda_device.h"
#include "tests/support/jobs.h"

namespace fkq::test {

inline bool is_vendors(const Route& route) {
  return route.plan.kernel.family.starts_with("cu") || route.plan.kernel.family == "fft";
}

/// Skips its tests where there is no GPU.
class GpuTest : public testing::Test {
 protected:
  void SetUp() override {
    if (const std::string reason = error_of([] { cuda::device_count(); }); !reason.empty()) GTEST_SKIP() << reason;
    device_ = cuda::open_device(0);
    stream_ = device_->make_stream();
  }

  /// On so small a GPU, a block takes several tiles even of a small problem. A cluster needs two multiprocessors.
  void shrink_device() {
    stream_.reset();
    device_ = cuda::open_device(0, {.most_multiprocessors = 2});
    stream_ = device_->make_stream();
  }

  template <class Value>
  std::vector<Value> download(const void* from, std::int64_t count) {
    std::vector<Value> values(count);
    stream_->download(values.data(), from, count * std::int64_t{sizeof(Value)});
    return values;
  }

  std::unique_ptr<Device> device_;
  std::unique_ptr<Stream> stream_;
};

}  // namespace fkq::test
