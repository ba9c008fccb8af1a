#include "agent/keeper.h"

#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "lib/job/cause.h"
#include "lib/os/process_table.h"
#include "lib/os/signals.h"

namespace ptlaunch::agent {
namespace {

// After "helper & exec ptlaunch" or "ptlaunch > >(tee log)" there are children that are not ours.
std::vector<pid_t> InheritedProcesses() {
  std::vector<pid_t> pids;
  siginfo_t info{};
  if (waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) != 0) return pids;
  for (const Process& process : Descendants()) pids.push_back(process.pid);
  return pids;
}

// Returns the agent's wait status. As process 1 of a container, the keeper also reaps for others.
int ForwardSignalsUntilExit(pid_t agent, const sigset_t& signals) {
  while (true) {
    const int signal = sigwaitinfo(&signals, nullptr);
    if (signal > 0 && signal != SIGCHLD) kill(agent, signal);
    int status = 0;
    for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
      if (pid == agent) return status;
    }
  }
}

void Sweep(const std::vector<pid_t>& spared) {
  constexpr int kRounds = 1000;  // A process in uninterruptible sleep may never go.
  for (int round = 0; round < kRounds; ++round) {
    while (waitpid(-1, nullptr, WNOHANG) > 0) {
    }
    const std::vector<Process> left = Descendants(spared);
    if (left.empty()) return;
    for (const Process& process : left) kill(process.pid, SIGKILL);
    absl::SleepFor(absl::Milliseconds(10));
  }
}

}  // namespace

absl::StatusOr<int> Keep(const Job& job, const std::function<void(KeeperLink)>& agent) {
  std::vector<int> handled = {SIGCHLD, SIGWINCH};
  handled.insert(handled.end(), job.stop_signals.begin(), job.stop_signals.end());
  handled.insert(handled.end(), job.forwarded_signals.begin(), job.forwarded_signals.end());
  const sigset_t signals = SignalSet(handled);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  signal(SIGCHLD, SIG_DFL);  // If it was ignored, the kernel would discard exit codes.
  signal(SIGPIPE, SIG_IGN);

  auto lifeline = MakePipe();
  if (!lifeline.ok()) return lifeline.status();
  Fd signal_fd(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!signal_fd) return absl::ErrnoToStatus(errno, "cannot watch for signals");
  const std::vector<pid_t> inherited = InheritedProcesses();
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const pid_t pid = fork();
  if (pid < 0) return absl::ErrnoToStatus(errno, "cannot start the agent");
  if (pid == 0) {
    lifeline->write.Reset();
    setsid();  // A SIGKILL to the keeper's process group must leave the agent to clean up.
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    agent({std::move(lifeline->read), std::move(signal_fd)});
    _exit(kExitLauncherFailed);
  }

  const int status = ForwardSignalsUntilExit(pid, signals);
  if (WIFEXITED(status)) return WEXITSTATUS(status);
  Sweep(inherited);
  WriteAll(STDERR_FILENO, absl::StrCat("ptlaunch: job failed: the agent process was killed by ",
                                       SignalName(WTERMSIG(status)), ", and its workers with it\n"))
      .IgnoreError();
  return kExitSignalBase + WTERMSIG(status);
}

}  // namespace ptlaunch::agent
