#include "kernels/cuda/tma/tensor_map.h"

#include "kernels/cuda/common/cuda_stream.h"
#include "kernels/cuda/common/shared_library.h"

namespace fkq::cuda {
namespace {

constexpr std::int64_t kLongestStep = 8;
/// A window's corners and its taps' offsets have these bits for each axis.
constexpr int kPlanarBits = 8;
constexpr int kVolumeBits = 5;

const SharedLibrary& driver() {
  static const SharedLibrary library({"libcuda.so.1"});
  return library;
}

CUtensorMapDataType element_type(DType dtype) {
  if (dtype == DType::fp32) return CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  return is_half(dtype) ? CU_TENSOR_MAP_DATA_TYPE_UINT16 : CU_TENSOR_MAP_DATA_TYPE_UINT8;
}

}  // namespace

bool BoxedTensor::add_axis(std::int64_t size, std::int64_t stride, int box_size) {
  const std::int64_t bytes = size > 1 ? stride * size_of(dtype) : kFullAlignment;
  sizes.at(rank) = size;
  byte_strides.at(rank) = bytes;
  box.at(rank) = box_size;
  if (rank++ == 0) return size == 1 || stride == 1;
  return bytes > 0 && bytes % kFullAlignment == 0;
}

bool BoxedTensor::walk_windows(const Problem& conv, int pixels) {
  window_pixels = pixels;
  const int spatial_axes = rank - 2;
  const std::int64_t offsets = 1 << (spatial_axes == kSpatialRank ? kVolumeBits : kPlanarBits);
  for (int place = 0; place < spatial_axes; ++place) {
    const int axis = kSpatialRank - 1 - place;
    const std::int64_t first = -conv.padding[axis];
    const std::int64_t last = first + (conv.out.size(2 + axis) - 1) * conv.stride[axis] - (conv.a().size(2 + axis) - 1);
    const std::int64_t reach = (conv.b().size(2 + axis) - 1) * conv.dilation[axis];
    if (std::max(std::abs(first), std::abs(last)) >= offsets / 2 || reach >= offsets) return false;
    if (conv.stride[axis] > kLongestStep) return false;
    first_corner.at(place) = static_cast<int>(first);
    last_corner.at(place) = static_cast<int>(last);
    steps.at(1 + place) = conv.stride[axis];
  }
  return true;
}

CUtensorMap BoxedTensor::at(const void* address, int device) const {
  // The driver wants a context, which a new thread lacks until it has called the runtime.
  check(cudaSetDevice(device), "choosing a device");
  const CUtensorMapDataType type = element_type(dtype);
  void* const start = const_cast<void*>(address);
  CUtensorMap map;
  CUresult status = CUDA_SUCCESS;
  if (window_pixels > 0) {
    status = FKQ_SYMBOL(driver(), cuTensorMapEncodeIm2col)(
        &map, type, rank, start, sizes.data(), &byte_strides[1], first_corner.data(), last_corner.data(), box[0],
        window_pixels, steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
        CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  } else {
    status = FKQ_SYMBOL(driver(), cuTensorMapEncodeTiled)(
        &map, type, rank, start, sizes.data(), &byte_strides[1], box.data(), steps.data(),
        CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
        CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  }
  if (status != CUDA_SUCCESS) fail(Code::unsupported, "the driver refused a tensor map with the error {}", int{status});
  return map;
}

}  // namespace fkq::cuda
