#include "lib/worker/call_thread.h"

#include <gtest/gtest.h>

#include <set>
#include <stdexcept>
#include <thread>

namespace ptlaunch::worker {
namespace {

bool Always() { return true; }

TEST(CallThread, OneOtherThreadMakesAllCalls) {
  CallThread thread;
  std::set<std::thread::id> callers = {std::this_thread::get_id()};
  for (int i = 0; i < 1000; ++i)
    ASSERT_TRUE(thread.Run([&] { callers.insert(std::this_thread::get_id()); }, Always));
  EXPECT_EQ(callers.size(), 2);
}

TEST(CallThread, PassesOnWhatACallThrows) {
  CallThread thread;
  EXPECT_THROW(thread.Run([] { throw std::range_error("no"); }, Always), std::range_error);
  EXPECT_TRUE(thread.Run([] {}, Always));
}

TEST(CallThread, AStuckCallHoldsUpNeitherTheNextCallNorTheDestructor) {
  std::promise<void> release;
  const auto finished = std::make_shared<std::promise<void>>();
  {
    CallThread thread;
    EXPECT_FALSE(thread.Run(
        [finished, released = release.get_future().share()] {
          released.wait();
          finished->set_value();
        },
        [] { return false; }));
    EXPECT_TRUE(thread.Run([] {}, Always));
  }
  release.set_value();
  finished->get_future().wait();
}

}  // namespace
}  // namespace ptlaunch::worker
