// Reads the state of this node's InfiniBand and RoCE ports from sysfs.
#ifndef PTLAUNCH_AGENT_DEVICES_PORT_MONITOR_H_
#define PTLAUNCH_AGENT_DEVICES_PORT_MONITOR_H_

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "agent/devices/faults.h"

namespace ptlaunch::devices {

inline constexpr const char* kInfinibandFolder = "/sys/class/infiniband";

class PortMonitor {
 public:
  PortMonitor(std::filesystem::path folder, std::string hostname)
      : folder_(std::move(folder)), hostname_(std::move(hostname)) {}

  // Machines have ports without a cable. So only a port that has been seen up can be at fault. The
  // fault's text is a whole clause.
  std::optional<Fault> Poll();

 private:
  std::filesystem::path folder_;
  std::string hostname_;
  // The ports' folders.
  std::set<std::filesystem::path> seen_up_;
};

}  // namespace ptlaunch::devices

#endif  // PTLAUNCH_AGENT_DEVICES_PORT_MONITOR_H_
