#include "daemon/protocol/frames.h"

#include <gmock/gmock.h>

namespace fkq::test {
namespace {

TEST(Frames, ArriveInOrderWhicheverWayTheyTake) {
  const File memory = Frames::make_memory();
  Frames sender(memory, Frames::End::daemon);
  Frames receiver(memory, Frames::End::peer);
  EXPECT_NE(sender.send("", false), "") << "a peer that sleeps has to be woken";
  EXPECT_FALSE(receiver.fall_asleep());
  receiver.wake_up();
  std::vector<std::string> sent = {""};
  std::vector<std::string> taken;
  std::string arrived;
  for (int round = 0; round < 20; ++round) {
    std::string under_way;
    for (const int size : {5, 100'000, 7, 200'000, 3})
      under_way += sender.send(sent.emplace_back(size, static_cast<char>(round)), size == 7);
    for (std::size_t at = 0; receiver.expects_more(); at += 999) {
      arrived += under_way.substr(std::min(at, under_way.size()), 999);
      while (const auto message = receiver.take(arrived)) taken.push_back(*message);
    }
  }
  EXPECT_TRUE(taken == sent);
}

TEST(Frames, AMessageThatWasDrainedBeforeItWasCountedIsExpected) {
  const File memory = Frames::make_memory();
  Frames sender(memory, Frames::End::peer);
  Frames receiver(memory, Frames::End::daemon);
  receiver.wake_up();
  std::string socket = sender.send("first", false);
  socket += sender.send("second", false);
  // The count of messages follows that of bytes. This is how it stands if the sender is held up between the two.
  const std::uint64_t counted = 1;
  memory.write_at(sizeof counted, &counted, sizeof counted);
  EXPECT_EQ(receiver.take(socket), "first");
  EXPECT_TRUE(receiver.expects_more());
  EXPECT_EQ(receiver.take(socket), "second");
  EXPECT_FALSE(receiver.expects_more());
}

}  // namespace
}  // namespace fkq::test
