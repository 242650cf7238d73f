#include "daemon/tensors/tensors.h"

#include <gmock/gmock.h>

namespace fkq::test {
namespace {

TEST(Tensors, ANameAndItsValueDoNotKeepEachOtherAlive) {
  const auto ledger = make_local<Ledger>();
  {
    Tensors tensors;
    for (const char* text : {"removed", "kept"}) {
      NamePtr name;
      const ValuePtr value = tensors.write(0, text, name, shared_form({DType::int8, {8}}), {99, 99});
      value->copies.add(ledger, value->bytes);
      value->make_ready();
    }
    tensors.remove(0, "removed");
    EXPECT_EQ(ledger->bytes, 8);
  }
  EXPECT_EQ(ledger->bytes, 0);
}

}  // namespace
}  // namespace fkq::test
