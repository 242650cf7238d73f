// Owning what a vendor's C API hands out.
#pragma once

#include <memory>
#include <type_traits>

namespace fkq::cuda {

/// A failure to destroy is dropped: it means that the device is lost, which the next call reports.
template <auto kDestroy>
struct Destroy {
  template <class Object>
  void operator()(Object* object) const {
    static_cast<void>(kDestroy(object));
  }
};

template <class Pointer, auto kDestroy>
using Handle = std::unique_ptr<std::remove_pointer_t<Pointer>, Destroy<kDestroy>>;

/// Stands for a `Pointer*` argument, and gives what the call writes there to a handle.
template <class Owner>
class Receiver {
 public:
  explicit Receiver(Owner& owner) : owner_(owner) {}
  Receiver(const Receiver&) = delete;
  Receiver& operator=(const Receiver&) = delete;
  ~Receiver() { owner_.reset(pointer_); }

  operator typename Owner::pointer *() { return &pointer_; }

 private:
  Owner& owner_;
  typename Owner::pointer pointer_ = nullptr;
};

}  // namespace fkq::cuda
