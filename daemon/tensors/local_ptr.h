// Shared ownership within the event loop's thread. A job copies some forty pointers on its way, and counting them
// atomically would make each wait for every store before it.
#pragma once

#include <boost/smart_ptr/intrusive_ptr.hpp>
#include <boost/smart_ptr/intrusive_ref_counter.hpp>

#include "kernels/base/recycling.h"

namespace fkq {

/// An object derives from `LocallyShared`, which holds its count, so a plain pointer to it converts to an owning one.
template <class Object>
using LocalPtr = boost::intrusive_ptr<Object>;
template <class Object>
using LocallyShared = boost::intrusive_ref_counter<Object, boost::thread_unsafe_counter>;

template <class Object, class... Arguments>
LocalPtr<Object> make_local(Arguments&&... arguments) {
  return new Object(std::forward<Arguments>(arguments)...);
}

/// A base for a final class of which every job makes one.
template <class Object>
struct Recycled {  // NOLINT(bugprone-crtp-constructor-accessibility): it never casts to `Object`.
  static void* operator new(std::size_t /*bytes*/) { return Recycling<Object>().allocate(1); }
  static void operator delete(void* object) { Recycling<Object>().deallocate(static_cast<Object*>(object), 1); }
};

}  // namespace fkq
