// cuDNN's backend API has one kind of object, with attributes. This gives it types and an owner.
#pragma once

#include <cudnn_graph.h>

#include <span>
#include <vector>

#include "kernels/base/error.h"
#include "kernels/cuda/common/handle.h"
#include "kernels/cuda/common/library_handles.h"

namespace fkq::cuda {

template <class Value>
constexpr cudnnBackendAttributeType_t attribute_type() {
  if constexpr (std::is_same_v<Value, std::int64_t>) return CUDNN_TYPE_INT64;
  if constexpr (std::is_same_v<Value, float>) return CUDNN_TYPE_FLOAT;
  if constexpr (std::is_same_v<Value, double>) return CUDNN_TYPE_DOUBLE;
  if constexpr (std::is_same_v<Value, bool>) return CUDNN_TYPE_BOOLEAN;
  if constexpr (std::is_same_v<Value, char>) return CUDNN_TYPE_CHAR;
  if constexpr (std::is_same_v<Value, cudnnHandle_t>) return CUDNN_TYPE_HANDLE;
  if constexpr (std::is_same_v<Value, cudnnDataType_t>) return CUDNN_TYPE_DATA_TYPE;
  if constexpr (std::is_same_v<Value, cudnnConvolutionMode_t>) return CUDNN_TYPE_CONVOLUTION_MODE;
  if constexpr (std::is_same_v<Value, cudnnPointwiseMode_t>) return CUDNN_TYPE_POINTWISE_MODE;
  if constexpr (std::is_same_v<Value, cudnnBackendHeurMode_t>) return CUDNN_TYPE_HEUR_MODE;
  if constexpr (std::is_same_v<Value, cudnnBackendKnobType_t>) return CUDNN_TYPE_KNOB_TYPE;
  if constexpr (std::is_same_v<Value, cudnnBackendNumericalNote_t>) return CUDNN_TYPE_NUMERICAL_NOTE;
  if constexpr (std::is_same_v<Value, cudnnBackendBehaviorNote_t>) return CUDNN_TYPE_BEHAVIOR_NOTE;
  return CUDNN_TYPE_VOID_PTR;
}

/// Copies share the object. One that is set as another's attribute lives as long as that other.
class Descriptor {
 public:
  using Attribute = cudnnBackendAttributeName_t;

  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    check(cudnnBackendCreateDescriptor(type, Receiver(node_->handle)), "making a descriptor");
  }

  [[nodiscard]] cudnnBackendDescriptor_t get() const { return node_->handle.get(); }

  template <class Value>
  Descriptor& set(Attribute attribute, const Value& value) {
    return set_all(attribute, std::span<const Value>(&value, 1));
  }

  template <class Range>
  Descriptor& set_all(Attribute attribute, const Range& values) {
    using Value = std::ranges::range_value_t<Range>;
    if constexpr (std::is_same_v<Value, Descriptor>) {
      node_->parts.insert(node_->parts.end(), values.begin(), values.end());
      return write(attribute, CUDNN_TYPE_BACKEND_DESCRIPTOR, raw(values));
    } else {
      return write(attribute, attribute_type<Value>(), values);
    }
  }

  Descriptor& finalize(const char* doing) {
    check(cudnnBackendFinalize(get()), doing);
    return *this;
  }

  /// Up to `most` values of an attribute.
  template <class Value>
  [[nodiscard]] std::vector<Value> read(Attribute attribute, std::int64_t most = 1) const {
    std::vector<Value> values(most);
    values.resize(read_into(attribute, attribute_type<Value>(), values));
    return values;
  }

  [[nodiscard]] std::vector<Descriptor> read(Attribute attribute, cudnnBackendDescriptorType_t type,
                                             std::int64_t most) const {
    std::vector<Descriptor> parts;
    while (std::ssize(parts) < most) parts.emplace_back(type);
    auto handles = raw(parts);
    parts.erase(parts.begin() + read_into(attribute, CUDNN_TYPE_BACKEND_DESCRIPTOR, handles), parts.end());
    return parts;
  }

  template <class Value>
  [[nodiscard]] std::int64_t count(Attribute attribute) const {
    std::int64_t count = 0;
    check(cudnnBackendGetAttribute(get(), attribute, attribute_type<Value>(), 0, &count, nullptr),
          "reading an attribute");
    return count;
  }

 private:
  struct Node {
    std::vector<Descriptor> parts;
    Handle<cudnnBackendDescriptor_t, cudnnBackendDestroyDescriptor> handle;
  };

  static std::vector<cudnnBackendDescriptor_t> raw(std::span<const Descriptor> descriptors) {
    std::vector<cudnnBackendDescriptor_t> handles;
    for (const Descriptor& descriptor : descriptors) handles.push_back(descriptor.get());
    return handles;
  }

  template <class Range>
  Descriptor& write(Attribute attribute, cudnnBackendAttributeType_t type, const Range& values) {
    check(cudnnBackendSetAttribute(get(), attribute, type, std::ssize(values), static_cast<const void*>(values.data())),
          "setting an attribute");
    return *this;
  }

  template <class Value>
  std::int64_t read_into(Attribute attribute, cudnnBackendAttributeType_t type, std::vector<Value>& values) const {
    std::int64_t count = 0;
    check(
        cudnnBackendGetAttribute(get(), attribute, type, std::ssize(values), &count, static_cast<void*>(values.data())),
        "reading an attribute");
    return std::min<std::int64_t>(count, std::ssize(values));
  }

  std::shared_ptr<Node> node_ = std::make_shared<Node>();
};

}  // namespace fkq::cuda
