#include "lib/os/lobby.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"

namespace ptlaunch {
namespace {

using testing::ElementsAre;

TEST(Lobby, AFloodDisplacesOnlyItself) {
  EventLoop loop;
  std::vector<int> gone;
  Lobby lobby(loop, {.seats = 4, .patience = absl::Hours(1)}, [&](int fd) { gone.push_back(fd); });
  lobby.Enter(0, "node");
  for (int caller = 1; caller <= 5; ++caller) lobby.Enter(caller, "stranger");
  lobby.Enter(6, "other node");
  EXPECT_THAT(gone, ElementsAre(1, 2, 3));
}

TEST(Lobby, AFreshCrowdKeepsItsSeatsAndALeaverFreesOne) {
  EventLoop loop;
  std::vector<int> gone;
  Lobby lobby(loop, {.seats = 4, .patience = absl::Hours(1)}, [&](int fd) { gone.push_back(fd); });
  for (int caller = 0; caller < 5; ++caller) lobby.Enter(caller, absl::StrCat("node", caller));
  lobby.Leave(2);
  lobby.Enter(5, "node4");
  EXPECT_THAT(gone, ElementsAre(4));
}

TEST(Lobby, WhoeverStaysTooLongIsTurnedAway) {
  EventLoop loop;
  std::vector<int> gone;
  Lobby lobby(loop, {.seats = 4, .patience = absl::Milliseconds(1)}, [&](int fd) {
    gone.push_back(fd);
    if (fd == 2) loop.Stop();
  });
  for (int caller = 0; caller < 3; ++caller) lobby.Enter(caller, "stranger");
  lobby.Leave(0);
  loop.Run();
  EXPECT_THAT(gone, ElementsAre(1, 2));
}

}  // namespace
}  // namespace ptlaunch
