#include "lib/os/event_loop.h"

#include <string>
#include <thread>

#include "gtest/gtest.h"

namespace ptlaunch {
namespace {

// A successor posts the coordinator's last directive to its agent, and then has another thread
// begin the takeover. If the takeover ran first, the job's history would lack that directive's
// news.
TEST(EventLoop, ATaskFromAnotherThreadDoesNotOvertakeATaskFromTheLoop) {
  EventLoop loop;
  std::string order;
  loop.Post([&] {
    loop.Post([&] { order += "first "; });
    std::thread([&] { loop.Post([&] { order += "second "; }); }).join();
    loop.Post([&] { loop.Stop(); });
  });
  loop.Run();
  EXPECT_EQ(order, "first second ");
}

}  // namespace
}  // namespace ptlaunch
