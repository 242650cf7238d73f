// Shared ownership within the event loop's thread. A job copies some forty pointers on its way, and counting them
// atomically would make each wait for every store before it. libstdc++ documents this lock policy.
#pragma once

#include <memory>

#include "kernels/base/recycling.h"

namespace fkq {

template <class Object>
using LocalPtr = std::__shared_ptr<Object, __gnu_cxx::_S_single>;
template <class Object>
using LocalWeakPtr = std::__weak_ptr<Object, __gnu_cxx::_S_single>;
template <class Object>
using LocallyShared = std::__enable_shared_from_this<Object, __gnu_cxx::_S_single>;

template <class Object, class... Arguments>
LocalPtr<Object> make_local(Arguments&&... arguments) {
  return std::__allocate_shared<Object, __gnu_cxx::_S_single>(Recycling<std::remove_const_t<Object>>(),
                                                              std::forward<Arguments>(arguments)...);
}

}  // namespace fkq
