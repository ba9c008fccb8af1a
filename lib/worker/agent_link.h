#ifndef PTLAUNCH_LIB_WORKER_AGENT_LINK_H_
#define PTLAUNCH_LIB_WORKER_AGENT_LINK_H_

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "lib/checkpoint/file.h"
#include "lib/topology/group.h"
#include "lib/worker/settings.h"
#include "lib/worker/wire.h"

namespace ptlaunch::worker {

// For an exchange that is one step of a longer call.
struct Patience {
  // In place of the timeout of the settings.
  std::optional<std::chrono::milliseconds> time_left;
  // Called often while the exchange waits. It throws to end the wait.
  std::function<void()> check = [] {};
};

// Every member's payload, by place, through the agent and the coordinator. Each call has a
// connection of its own, so threads and forked children need no lock.
std::vector<std::string> Exchange(const Settings& settings, const topology::Group& group,
                                  std::string purpose, std::string payload,
                                  const Patience& patience = {});

// At most ten a second are sent. With no agent, it does nothing.
void SendHeartbeat(const Settings& settings);

// Returns once the agent has the request. With no agent, it does nothing.
void AskForReplacement(const Settings& settings, std::string reason);

struct CheckpointReply {
  wire::Reply reply;
  std::optional<checkpoint::File> slot;
};
// Adds the rank and the timeout to the request. Throws the reply's error, if it has one. Every
// request but kEndSave may wait for long, and then throws Signalled if a signal handler runs.
CheckpointReply AskAboutCheckpoints(const Settings& settings, wire::Request request);

}  // namespace ptlaunch::worker

#endif  // PTLAUNCH_LIB_WORKER_AGENT_LINK_H_
