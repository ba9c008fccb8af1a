#ifndef PTLAUNCH_AGENT_CORE_CONFIG_H_
#define PTLAUNCH_AGENT_CORE_CONFIG_H_

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "lib/job/job.h"
#include "lib/job/timing.h"
#include "proto/messages.pb.h"

namespace ptlaunch::agent {

// What an agent's decisions need to know about its job and its node.
struct Config {
  v1::Settings settings;
  v1::Node node;
  // The coordinator's, for messages.
  std::string endpoint;
  Timeouts timeouts;
  // The coordinator is a daemon, and so no part of any node.
  bool uses_daemon = false;
  std::set<int> no_restart_codes;
  // By local rank.
  std::vector<std::string> device_names;
  Care care;
  // The node has GPUs or InfiniBand ports that are being watched.
  bool watches_devices = false;
  // No replacement can ever join the job.
  bool is_closed = false;
  // The job has --history.
  bool keeps_history = false;
  // Added to the monotonic time, this gives the time since the Unix epoch. Without it, the agent
  // puts no times in its messages.
  std::optional<absl::Duration> epoch;
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_CORE_CONFIG_H_
