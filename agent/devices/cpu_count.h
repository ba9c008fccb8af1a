#ifndef PTLAUNCH_AGENT_DEVICES_CPU_COUNT_H_
#define PTLAUNCH_AGENT_DEVICES_CPU_COUNT_H_

#include <optional>
#include <string>

namespace ptlaunch::devices {

// The tightest CPU quota of this process's cgroup (v1 or v2) and those above it, rounded up. Paths
// are taken below `root`.
std::optional<int> CgroupCpuLimit(const std::string& root = "");

// The CPUs of the affinity mask, or the quota if that is lower.
int UsableCpuCount();

}  // namespace ptlaunch::devices

#endif  // PTLAUNCH_AGENT_DEVICES_CPU_COUNT_H_
