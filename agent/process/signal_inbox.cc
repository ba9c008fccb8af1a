#include "agent/process/signal_inbox.h"

#include <sys/signalfd.h>
#include <unistd.h>

#include <csignal>
#include <utility>

#include "lib/os/process_table.h"

namespace ptlaunch::agent {
namespace {

constexpr absl::Duration kEchoWindow = absl::Seconds(1);
constexpr absl::Duration kHold = absl::Milliseconds(500);

}  // namespace

SignalInbox::SignalInbox(EventLoop& loop, KeeperLink keeper, bool in_slurm_step, Handlers handlers)
    : loop_(loop),
      keeper_(std::move(keeper)),
      in_slurm_step_(in_slurm_step),
      handlers_(std::move(handlers)),
      direct_watch_(loop, keeper_.signals.get(), [this] { ReadDirect(); }) {
  lifeline_watch_.emplace(loop, keeper_.lifeline.get(), [this] { ReadRelayed(); });
}

void SignalInbox::ReadDirect() {
  bool children = false;
  for (signalfd_siginfo info{}; read(keeper_.signals.get(), &info, sizeof(info)) == sizeof(info);) {
    const auto signal = static_cast<int>(info.ssi_signo);
    children |= signal == SIGCHLD;
    if (signal == SIGCHLD) continue;
    const auto sender = FindProcess(static_cast<pid_t>(info.ssi_pid));
    const bool to_everyone = in_slurm_step_ && (!sender || sender->name.starts_with("slurm"));
    const bool was_held = held_.erase(signal) == 1;
    if (!IsEcho(signal, true) || was_held) handlers_.on_signal(signal, to_everyone);
  }
  // Last, so that a worker which one of those signals ended is not blamed.
  if (children) handlers_.on_signal(SIGCHLD, false);
}

void SignalInbox::ReadRelayed() {
  char signal = 0;
  ssize_t size = 0;
  while ((size = read(keeper_.lifeline.get(), &signal, 1)) == 1) {
    if (IsEcho(signal, false)) continue;
    if (!in_slurm_step_) {
      handlers_.on_signal(signal, false);
      continue;
    }
    held_
        .try_emplace(signal, loop_,
                     [this, signal] {
                       handlers_.on_signal(signal, false);
                       held_.erase(signal);
                     })
        .first->second.Start(kHold);
  }
  if (size != 0) return;
  lifeline_watch_.reset();
  handlers_.on_keeper_gone();
}

bool SignalInbox::IsEcho(int signal, bool direct) {
  Arrival& last = last_[signal];
  if (last.direct != direct && MonotonicNow() - last.time < kEchoWindow) return true;
  last = {MonotonicNow(), direct};
  return false;
}

}  // namespace ptlaunch::agent
