#ifndef PTLAUNCH_AGENT_PROCESS_SIGNAL_INBOX_H_
#define PTLAUNCH_AGENT_PROCESS_SIGNAL_INBOX_H_

#include <functional>
#include <map>
#include <optional>

#include "agent/process/keeper.h"
#include "lib/os/event_loop.h"

namespace ptlaunch::agent {

// A signal reaches the agent through the keeper, directly, or both ways: `pkill` hits both
// processes, and SLURM hits every process of a step, the workers too. This reports each signal
// once.
class SignalInbox {
 public:
  struct Handlers {
    std::function<void(int signal, bool workers_have_it)> on_signal;
    std::function<void()> on_keeper_gone;
  };

  SignalInbox(EventLoop& loop, KeeperLink keeper, bool in_slurm_step, Handlers handlers);

 private:
  struct Arrival {
    absl::Duration time = -absl::InfiniteDuration();
    bool direct = false;
  };

  void ReadDirect();
  void ReadRelayed();
  // Whether this is the second copy of one that came the other way.
  bool IsEcho(int signal, bool direct);

  EventLoop& loop_;
  KeeperLink keeper_;
  bool in_slurm_step_;
  Handlers handlers_;
  std::map<int, Arrival> last_;
  // Relayed signals that wait to see whether SLURM sent them to everyone.
  std::map<int, Timer> held_;
  ReadWatch direct_watch_;
  std::optional<ReadWatch> lifeline_watch_;
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_PROCESS_SIGNAL_INBOX_H_
