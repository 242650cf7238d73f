// Memory for the small objects that every job makes and drops.
#pragma once

#include <memory>
#include <utility>

namespace fkq {

/// Hands out the block that this thread freed last, which is still in the cache. Jobs come and go in batches of
/// hundreds, far more than malloc keeps at hand. The sanitizers get plain memory, so that they see every misuse.
template <class Object>
struct Recycling {
  using value_type = Object;

  Recycling() = default;
  template <class Other>
  Recycling(const Recycling<Other>& /*other*/) {}

  Object* allocate(std::size_t count) {
    Spares& spares = own_spares();
    if (count != 1 || spares.first == nullptr) return std::allocator<Object>().allocate(count);
    --spares.count;
    Spare* const taken = std::exchange(spares.first, spares.first->next);
    __builtin_prefetch(spares.first);
    return reinterpret_cast<Object*>(taken);
  }

  void deallocate(Object* object, std::size_t count) {
    Spares& spares = own_spares();
    if (count != 1 || spares.count == kMostSpares) {
      std::allocator<Object>().deallocate(object, count);
      return;
    }
    ++spares.count;
    spares.first = new (object) Spare{spares.first};
  }

  bool operator==(const Recycling&) const = default;

 private:
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  static constexpr std::size_t kMostSpares = 0;
#else
  static constexpr std::size_t kMostSpares = 8192;
#endif
  struct Spare {
    Spare* next;
  };
  struct Spares {
    Spare* first = nullptr;
    std::size_t count = 0;
  };

  static Spares& own_spares() {
    thread_local Spares spares;
    return spares;
  }
};

}  // namespace fkq
