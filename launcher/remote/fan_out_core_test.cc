#include "launcher/remote/fan_out_core.h"

#include <csignal>
#include <map>
#include <random>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"

namespace ptlaunch::remote {
namespace {

// Drives a core with links named n0, n1 and so on, and keeps what the core has done.
struct Launcher {
  Launcher(int hosts, int min_nodes, bool daemon, int width = 32)
      : core(Configure(hosts, min_nodes, daemon, width)) {
    Send(Begin{});
  }

  static FanOutConfig Configure(int hosts, int min_nodes, bool daemon, int width) {
    FanOutConfig config{.width = width,
                        .min_nodes = min_nodes,
                        .uses_daemon = daemon,
                        .stop_signals = {SIGTERM},
                        .login_timeout = absl::Seconds(600)};
    for (int i = 0; i < hosts; ++i)
      config.links.push_back({absl::StrCat("n", i), "ssh", i == 0 && !daemon, true});
    return config;
  }

  void Send(const Event& event) {
    for (const Effect& effect : core.Handle(event)) {
      if (const auto* start = std::get_if<StartLink>(&effect)) started.push_back(start->link);
      if (const auto* send = std::get_if<SendJob>(&effect)) sent.push_back(send->link);
      if (const auto* announce = std::get_if<Announce>(&effect)) said += announce->text + "\n";
      if (const auto* exit = std::get_if<Exit>(&effect)) code = exit->code;
      ending |= std::holds_alternative<CloseInputs>(effect) ||
                std::holds_alternative<HangUpAfter>(effect);
    }
  }

  void End(int link, int exit_code) {
    Send(LinkReaped{link});
    Send(LinkEnded{link, exit_code});
  }

  FanOutCore core;
  std::vector<int> started;
  std::vector<int> sent;
  std::string said;
  bool ending = false;
  std::optional<int> code;
};

TEST(FanOutCore, ALoginGetsTheJobOnceAndOnlyAfterItsGreeting) {
  Launcher launcher(3, 3, /*daemon=*/false);
  launcher.Send(Pulse{});
  EXPECT_TRUE(launcher.sent.empty());
  launcher.Send(Greeted{1});
  launcher.Send(Greeted{1});
  EXPECT_EQ(launcher.sent, std::vector{1});
}

TEST(FanOutCore, LoginsThatWaitForTheFirstHostsAddressAreNotCalledSlow) {
  Launcher launcher(2, 2, /*daemon=*/false);
  FanOutConfig config = Launcher::Configure(2, 2, /*daemon=*/false, 32);
  config.awaits_first_greeting = true;
  launcher.core = FanOutCore(config);
  launcher.Send(Begin{});
  launcher.Send(Greeted{1});
  for (int i = 0; i < 30; ++i) launcher.Send(Pulse{});
  EXPECT_TRUE(launcher.sent.empty());
  EXPECT_TRUE(launcher.said.starts_with("waiting for the login on n0 (")) << launcher.said;
  launcher.Send(Greeted{0});
  EXPECT_EQ(launcher.sent, (std::vector{0, 1}));
}

TEST(FanOutCore, ASparesFailedLoginOnlyWarns) {
  Launcher launcher(3, 2, /*daemon=*/false);
  launcher.End(2, 255);
  EXPECT_FALSE(launcher.ending);
  EXPECT_EQ(launcher.said,
            "warning: cannot start ptlaunch on n2: ssh exited with code 255; the job goes on "
            "without that node\n");
}

TEST(FanOutCore, TheFailureThatLeavesTooFewNodesEndsTheJob) {
  Launcher launcher(3, 2, /*daemon=*/false);
  launcher.Send(SpawnFailed{2, "no processes"});
  launcher.End(1, 255);
  EXPECT_TRUE(launcher.ending);
  launcher.End(0, 143);
  EXPECT_EQ(launcher.code, 74);
}

TEST(FanOutCore, TheCoordinatorsMachineIsNoSpare) {
  Launcher launcher(3, 1, /*daemon=*/false);
  launcher.End(0, 255);
  EXPECT_TRUE(launcher.ending);
}

TEST(FanOutCore, ALoginThatHangsDoesNotHideTheCodeOfAJobThatEndedEarly) {
  Launcher launcher(2, 1, /*daemon=*/true);
  launcher.Send(NodeStarted{0});
  launcher.End(0, 3);
  for (int i = 0; i < 20; ++i) launcher.Send(Pulse{});
  ASSERT_TRUE(launcher.ending);
  launcher.End(1, 255);
  EXPECT_EQ(launcher.code, 3);
}

struct Reading {
  int code = 0;
  int bytes_per_pulse = 0;
  bool is_interactive = false;
  bool is_signalled = false;
};

// The seconds for which a launcher waits for its reader after the job's end, up to a minute.
int SecondsWaited(const Reading& reading) {
  FanOutConfig config = Launcher::Configure(1, 1, /*daemon=*/false, 1);
  config.grace = absl::Seconds(9);
  config.is_interactive = reading.is_interactive;
  FanOutCore core(config);
  for (const Event& event :
       std::vector<Event>{Begin{}, NodeStarted{0}, NodeReportedCode{0, reading.code}, LinkReaped{0},
                          LinkEnded{0, reading.code}})
    core.Handle(event);
  if (reading.is_signalled) core.Handle(Signalled{SIGTERM});
  for (int pulses = 0; pulses < 120; ++pulses) {
    core.Handle(Pulse{});
    for (const Effect& effect :
         core.Handle(ReaderIsBehind{int64_t{pulses} * reading.bytes_per_pulse})) {
      if (const auto* exit = std::get_if<Exit>(&effect)) {
        EXPECT_EQ(exit->code, reading.code);
        return pulses / 2;
      }
    }
  }
  return 60;
}

TEST(FanOutCore, AfterAFailureOnlyAStalledReaderThatIsNoPagerIsLeft) {
  EXPECT_EQ(SecondsWaited({.code = 3}), 10);
  EXPECT_EQ(SecondsWaited({.code = 3, .bytes_per_pulse = 1}), 60);
  EXPECT_EQ(SecondsWaited({.code = 3, .is_interactive = true}), 60);
  EXPECT_EQ(SecondsWaited({.code = 0}), 60);
}

TEST(FanOutCore, AStopOrASignalEndsTheWaitForEveryReader) {
  for (const int pace : {0, 1}) {
    for (const bool is_interactive : {false, true}) {
      EXPECT_EQ(SecondsWaited({143, pace, is_interactive}), 10);
      EXPECT_EQ(SecondsWaited({0, pace, is_interactive, /*is_signalled=*/true}), 1);
      EXPECT_EQ(SecondsWaited({3, pace, is_interactive, /*is_signalled=*/true}), 1);
    }
  }
}

// Spares fail in every way and at any moment, while the members run to the job's end.
TEST(FanOutCore, TheJobsCodeIsTheMembersWhateverHappensToSpares) {
  for (int seed = 0; seed < 5000; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto below = [&](size_t limit) { return static_cast<int>(random() % limit); };
    const int members = 1 + below(3);
    const bool daemon = below(2) == 0;
    const int job_code = 3 * below(2);
    Launcher launcher(members + 1 + below(3), members, daemon, 1 + below(4));
    std::map<int, int> steps;
    int members_up = 0;
    bool job_is_over = false;
    for (int turn = 0; turn < 1000 && !launcher.code; ++turn) {
      const int link = launcher.started[below(launcher.started.size())];
      int& step = steps[link];
      if (link >= members && step == 0) {
        const int way = below(3);
        step = way == 2 ? 1 : 2;
        if (way == 0) launcher.Send(SpawnFailed{link, "no processes"});
        if (way == 1) launcher.End(link, 255);
        if (way == 2) launcher.Send(NodeReportedCode{link, 2});
      } else if (link >= members && step == 1) {
        ++step;
        launcher.End(link, 2);
      } else if (step == 0) {
        ++step;
        ++members_up;
        launcher.Send(NodeStarted{link});
      } else if (step == 1 && members_up == members) {
        ++step;
        job_is_over = true;
        if (job_code == 0 || (link == 0 && !daemon))
          launcher.Send(NodeReportedCode{link, job_code});
        launcher.End(link, job_code);
      }
      ASSERT_TRUE(job_is_over || !launcher.ending) << launcher.said;
    }
    ASSERT_EQ(launcher.code, job_code) << launcher.said;
  }
}

}  // namespace
}  // namespace ptlaunch::remote
