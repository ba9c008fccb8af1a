// torchrun's --numa-binding: keeps each worker on the CPUs near its GPU.
#ifndef PTLAUNCH_AGENT_DEVICES_BINDING_H_
#define PTLAUNCH_AGENT_DEVICES_BINDING_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "agent/devices/gpu.h"

namespace ptlaunch::devices {

// A logical CPU, and which core, last-level cache, NUMA node and socket it belongs to.
struct Cpu {
  int id = 0;
  int core = 0;
  int cache = 0;
  int node = 0;
  int socket = 0;
  bool allowed = true;
};

// Asks hwloc, which also obeys HWLOC_SYNTHETIC and HWLOC_XMLFILE. CPUs of one core are adjacent.
absl::StatusOr<std::vector<Cpu>> DiscoverCpus(const std::vector<int>& allowed);

enum class BindingMode : uint8_t {
  kNode,
  kSocket,
  // The node's cores are dealt out among the workers on it.
  kExclusive,
  // Each worker on the node gets the CPUs of one last-level cache.
  kCoreComplex,
};

// The CPUs of each local rank. A list is empty where none of the right CPUs is allowed. With no
// devices, the workers are spread evenly over the NUMA nodes.
std::vector<std::vector<int>> BindWorkers(BindingMode mode, const std::vector<Cpu>& cpus,
                                          const std::vector<Device>& devices, int nproc);

}  // namespace ptlaunch::devices

#endif  // PTLAUNCH_AGENT_DEVICES_BINDING_H_
