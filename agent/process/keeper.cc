#include "agent/process/keeper.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "agent/logs/final_files.h"
#include "lib/failure/cause.h"
#include "lib/failure/last_resort.h"
#include "lib/failure/report.h"
#include "lib/os/event_loop.h"
#include "lib/os/process_table.h"
#include "lib/os/shortage.h"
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

// Passes on the signals that the launcher which started this one sends, one byte each. A zero shows
// that it is alive. Returns whether it is.
bool RelayRemote(const Fd& lifeline) {
  std::array<char, 256> bytes{};
  const ssize_t size = read(STDIN_FILENO, bytes.data(), bytes.size());
  for (ssize_t i = 0; i < size; ++i) {
    if (bytes[i] != 0) std::ignore = write(lifeline.get(), &bytes[i], 1);
  }
  return size > 0 || (size < 0 && errno == EAGAIN);
}

// Returns the agent's wait status. As process 1 of a container, the keeper also reaps for others.
int RelayUntilExit(const Job& job, pid_t agent, const Fd& signals, Fd lifeline) {
  fcntl(lifeline.get(), F_SETFL, O_NONBLOCK);
  std::array<pollfd, 2> sources = {
      {{signals.get(), POLLIN}, {job.remote_patience ? STDIN_FILENO : -1, POLLIN}}};
  pollfd& remote = sources[1];
  while (true) {
    const bool has_deadline = remote.fd >= 0 && *job.remote_patience != absl::InfiniteDuration();
    const timespec patience = absl::ToTimespec(job.remote_patience.value_or(absl::ZeroDuration()));
    const int ready =
        ppoll(sources.data(), sources.size(), has_deadline ? &patience : nullptr, nullptr);
    if (ready == 0 || (remote.revents != 0 && !RelayRemote(lifeline))) {
      remote.fd = -1;
      lifeline.Reset();
    }
    for (signalfd_siginfo info{}; read(signals.get(), &info, sizeof(info)) == sizeof(info);) {
      const auto number = static_cast<char>(info.ssi_signo);
      if (number != SIGCHLD) std::ignore = write(lifeline.get(), &number, 1);
    }
    int status = 0;
    for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
      if (pid == agent) return status;
    }
  }
}

void Sweep(const std::vector<pid_t>& spared) {
  constexpr int kRounds = 1000;  // A process in uninterruptible sleep may never go.
  const absl::Duration cleaners_deadline = MonotonicNow() + absl::Seconds(5);
  for (int round = 0; round < kRounds;) {
    pid_t reaped = 0;
    while ((reaped = waitpid(-1, nullptr, WNOHANG)) > 0) {
    }
    if (reaped < 0) return;
    std::vector<Process> left = Descendants(spared);
    if (left.empty()) return;
    if (MonotonicNow() < cleaners_deadline)
      std::erase_if(left, std::mem_fn(&Process::cleans_shared_memory));
    for (const Process& process : left) kill(process.pid, SIGKILL);
    if (!left.empty()) ++round;
    absl::SleepFor(absl::Milliseconds(left.empty() ? 50 : 3));
  }
}

// Writes what the agent could not, and returns the exit code.
int EndForAgent(const Job& job, const v1::Cause& cause) {
  const std::string message =
      absl::StrCat("job failed: ", cause.summary(), When(absl::ToUnixMillis(absl::Now())));
  WriteFinalFiles(job, {cause, message}).IgnoreError();
  // Signals are blocked here, so nothing could end a write to a stalled reader.
  pollfd console{.fd = STDERR_FILENO, .events = POLLOUT};
  if (poll(&console, 1, /*timeout=*/5000) == 1)
    WriteAll(STDERR_FILENO, absl::StrCat("ptlaunch: ", message, "\n")).IgnoreError();
  return cause.exit_code();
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
  if (!signal_fd) return SystemError(errno, "cannot watch for signals");
  const std::vector<pid_t> inherited = InheritedProcesses();
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  LastWords last_words;
  const pid_t pid = fork();
  if (pid < 0) return SystemError(errno, "cannot start the agent");
  if (pid == 0) {
    last_words.Adopt();
    lifeline->write.Reset();
    setsid();  // A SIGKILL to the keeper's process group must leave the agent to clean up.
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    agent({std::move(lifeline->read), std::move(signal_fd)});
    _exit(kExitLauncherFailed);
  }

  lifeline->read.Reset();
  const int status = RelayUntilExit(job, pid, signal_fd, std::move(lifeline->write));
  Sweep(inherited);
  if (!last_words.text().empty())
    return EndForAgent(job, LauncherFailed(job.hostname, last_words.text()));
  if (WIFEXITED(status)) return WEXITSTATUS(status);
  return EndForAgent(job, MakeSignalCause(v1::Cause::NODE_LOST, WTERMSIG(status),
                                          absl::StrCat("the agent process was killed by ",
                                                       SignalName(WTERMSIG(status)),
                                                       ", and its workers with it")));
}

}  // namespace ptlaunch::agent
