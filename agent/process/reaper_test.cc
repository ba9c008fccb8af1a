#include "agent/process/reaper.h"

#include <sys/wait.h>

#include <csignal>
#include <future>

#include "gtest/gtest.h"
#include "lib/os/spawn.h"

namespace ptlaunch::agent {
namespace {

pid_t StartSleeper() { return Spawn({.path = "/bin/sleep", .arguments = {"sleep", "60"}})->pid; }

// Leaves a zombie.
void Kill(pid_t pid) {
  kill(pid, SIGKILL);
  siginfo_t info{};
  waitid(P_PID, pid, &info, WEXITED | WNOWAIT);
}

TEST(Reaper, AHelperIsNoPartOfTheGeneration) {
  EventLoop loop;
  Reaper reaper(loop);
  const pid_t helper = StartSleeper();
  const pid_t worker = StartSleeper();
  reaper.AddHelper(helper);
  Reaper::Listing listing;
  reaper.List([&](Reaper::Listing found) {
    listing = std::move(found);
    loop.Stop();
  });
  loop.Run();
  EXPECT_TRUE(listing.complete);
  ASSERT_EQ(listing.processes.size(), 1);
  EXPECT_EQ(listing.processes[0].pid, worker);

  Kill(helper);
  reaper.Reap();
  EXPECT_TRUE(reaper.TakeExits().empty());
  EXPECT_FALSE(reaper.childless());
  Kill(worker);
  reaper.Reap();
  EXPECT_EQ(reaper.TakeExits().at(0).pid, worker);
  EXPECT_TRUE(reaper.childless());
}

TEST(Reaper, TheLoopReapsDuringAScanAndThatScanIsIncomplete) {
  EventLoop loop;
  std::promise<void> loop_ran;
  Reaper reaper(loop, [&](auto) {
    EXPECT_EQ(loop_ran.get_future().wait_for(std::chrono::seconds(30)), std::future_status::ready);
    return std::vector<Process>();
  });
  const pid_t worker = StartSleeper();
  reaper.List([&](const Reaper::Listing& listing) {
    EXPECT_FALSE(listing.complete);
    loop.Stop();
  });
  loop.Post([&] {
    Kill(worker);
    reaper.Reap();
    loop_ran.set_value();
  });
  loop.Run();
}

}  // namespace
}  // namespace ptlaunch::agent
