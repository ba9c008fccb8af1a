#ifndef PTLAUNCH_AGENT_DEVICES_NVML_H_
#define PTLAUNCH_AGENT_DEVICES_NVML_H_

#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "agent/devices/gpu.h"

namespace ptlaunch::devices {

// The GPUs that this process may use, by PCI address. With no driver there are none.
//
// NVML runs in a child process: it starts threads, holds device files, and can hang on a sick GPU.
// The caller must not have started a thread.
absl::StatusOr<std::vector<Gpu>> DiscoverGpus(absl::Duration timeout);

// The same in the calling process, which must be such a child, and must have found NVML.
absl::StatusOr<std::vector<Gpu>> ListGpus();

}  // namespace ptlaunch::devices

#endif  // PTLAUNCH_AGENT_DEVICES_NVML_H_
