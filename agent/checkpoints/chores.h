// Does a Custodian's chores. Every function here blocks, and so runs off the agent's loop.
#ifndef PTLAUNCH_AGENT_CHECKPOINTS_CHORES_H_
#define PTLAUNCH_AGENT_CHECKPOINTS_CHORES_H_

#include <functional>

#include "agent/checkpoints/bin.h"
#include "agent/checkpoints/channel.h"
#include "agent/checkpoints/effects.h"
#include "lib/job/job.h"

namespace ptlaunch::checkpoints {

// For every kind but the two that a peer asks for. `bin` is null if the chore has none.
Outcome Do(const Job& job, const Chore& chore, Bin* bin);

// Runs `work`, and turns what it throws into an outcome.
Outcome OutcomeOf(const std::function<void()>& work);

inline Channel::Options ChannelOptionsOf(const Job& job) {
  return {job.credentials.tls, job.timeouts.lease};
}

}  // namespace ptlaunch::checkpoints

#endif  // PTLAUNCH_AGENT_CHECKPOINTS_CHORES_H_
