// Reads the health of this node's GPUs from NVML. A sick driver can hang or crash its caller, so
// only a child process may use this class.
#ifndef PTLAUNCH_AGENT_DEVICES_GPU_MONITOR_H_
#define PTLAUNCH_AGENT_DEVICES_GPU_MONITOR_H_

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "agent/devices/faults.h"
#include "agent/devices/gpu.h"

struct nvmlDevice_st;    // NOLINT(readability-identifier-naming): NVML names these.
struct nvmlEventSet_st;  // NOLINT(readability-identifier-naming)

namespace ptlaunch::devices {

// The text of each Fault here is a whole clause, which names the GPU and the host.
class GpuMonitor {
 public:
  // The workers are the descendants of `agent`.
  GpuMonitor(const std::vector<Device>& devices, const std::string& hostname, pid_t agent);

  // Blocks until a GPU reports an XID that matters. Returns nothing if the driver gives no events.
  // It may run beside Poll(), on another thread.
  std::optional<Fault> AwaitXid() const;
  std::optional<Fault> Poll(absl::Duration now);

 private:
  struct Watched {
    std::string name;
    unsigned index = 0;
    nvmlDevice_st* handle = nullptr;
    // At the first reading. Earlier errors are no news, and may have been repaired.
    std::optional<uint64_t> double_bit_errors;
    // The workers on the GPU, each with the last time at which it was alive.
    std::map<pid_t, absl::Duration> workers;
  };

  static std::optional<Fault> ReadFields(Watched& gpu);
  std::optional<Fault> FindHeldMemory(Watched& gpu, absl::Duration now) const;

  pid_t agent_;
  std::vector<Watched> gpus_;
  nvmlEventSet_st* events_ = nullptr;
};

}  // namespace ptlaunch::devices

#endif  // PTLAUNCH_AGENT_DEVICES_GPU_MONITOR_H_
