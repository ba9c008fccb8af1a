// The keeper is the process that the user sees. It forks the agent and passes signals on to it.
// Both are subreapers, and each kills all descendants when the other dies, so that one SIGKILL
// cannot leave a worker or a worker's child behind.
#ifndef PTLAUNCH_AGENT_PROCESS_KEEPER_H_
#define PTLAUNCH_AGENT_PROCESS_KEEPER_H_

#include <functional>

#include "absl/status/statusor.h"
#include "lib/job/job.h"
#include "lib/os/fd.h"

namespace ptlaunch::agent {

struct KeeperLink {
  // Carries one byte for each signal that the keeper gets, and ends when the keeper is gone.
  Fd lifeline;
  // A signalfd for the job's signals, SIGCHLD and SIGWINCH.
  Fd signals;
};

// Runs `agent` in a child process, which it must end, and returns the code to exit with. The caller
// must not have started a thread.
absl::StatusOr<int> Keep(const Job& job, const std::function<void(KeeperLink)>& agent);

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_PROCESS_KEEPER_H_
