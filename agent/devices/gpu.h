#ifndef PTLAUNCH_AGENT_DEVICES_GPU_H_
#define PTLAUNCH_AGENT_DEVICES_GPU_H_

#include <optional>
#include <string>
#include <vector>

namespace ptlaunch::devices {

struct MigInstance {
  std::string uuid;
  // "GPU instance/compute instance", as older drivers name it.
  std::string slot;
};

struct Gpu {
  std::string uuid;
  std::string model;
  std::string pci_address;  // As in sysfs: 0000:dc:00.0.
  std::vector<int> near_cpus;
  // Empty unless it shares NVLink with other hosts' GPUs.
  std::string nvlink_domain;
  std::vector<MigInstance> instances;
  // Why NVML cannot read this GPU. If it is set, the fields above are empty.
  std::string problem;
  unsigned index = 0;  // NVML's.
};

// What CUDA shows a worker as one device: a GPU, or a MIG instance of one.
struct Device {
  // Selects it in CUDA_VISIBLE_DEVICES.
  std::string id;
  const Gpu* gpu = nullptr;
  const MigInstance* instance = nullptr;
};

struct Visible {
  std::vector<Device> devices;  // By CUDA ordinal.
  // Why entries were dropped, which CUDA does in silence.
  std::string warning;
};

// Applies CUDA_VISIBLE_DEVICES, which NVML ignores. The result points into `gpus`.
Visible VisibleDevices(const std::vector<Gpu>& gpus, const std::optional<std::string>& variable);

}  // namespace ptlaunch::devices

#endif  // PTLAUNCH_AGENT_DEVICES_GPU_H_
