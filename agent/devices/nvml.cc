#include "agent/devices/nvml.h"

#include <dlfcn.h>
#include <nvml.h>

#include <algorithm>
#include <array>
#include <climits>
#include <nlohmann/json.hpp>
#include <string>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "agent/devices/nvml_library.h"
#include "lib/os/subprocess.h"

namespace ptlaunch::devices {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(MigInstance, uuid, slot)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Gpu, index, uuid, model, pci_address, near_cpus, nvlink_domain,
                                   instances, problem)

namespace {

using nlohmann::json;

absl::Status Error(std::string_view what, nvmlReturn_t code) {
  auto* describe =
      reinterpret_cast<decltype(nvmlErrorString)*>(dlsym(NvmlLibrary(), "nvmlErrorString"));
  return absl::UnavailableError(absl::StrCat(
      what, ": ", describe == nullptr ? "error" : describe(code), " (code ", code, ")"));
}

nvmlReturn_t ReadUuid(nvmlDevice_t device, std::string& uuid) {
  std::array<char, NVML_DEVICE_UUID_V2_BUFFER_SIZE> text{};
  const nvmlReturn_t code = NVML_CALL(nvmlDeviceGetUUID, device, text.data(), text.size());
  uuid = text.data();
  return code;
}

std::vector<int> NearCpus(nvmlDevice_t device) {
  constexpr int kWordBits = sizeof(unsigned long) * CHAR_BIT;
  std::array<unsigned long, 64> mask{};
  std::vector<int> cpus;
  if (NVML_CALL(nvmlDeviceGetCpuAffinity, device, mask.size(), mask.data()) != NVML_SUCCESS)
    return cpus;
  for (int cpu = 0; cpu < std::ssize(mask) * kWordBits; ++cpu) {
    if ((mask[cpu / kWordBits] >> (cpu % kWordBits) & 1) != 0) cpus.push_back(cpu);
  }
  return cpus;
}

// GPUs share a domain when both their cluster and their clique match.
std::string NvlinkDomain(nvmlDevice_t device) {
  // Version 2 is a prefix of the header's newest, and every driver with this call knows it.
  nvmlGpuFabricInfoV_t fabric{.version = nvmlGpuFabricInfo_v2};
  if (NVML_CALL(nvmlDeviceGetGpuFabricInfoV, device, &fabric) != NVML_SUCCESS ||
      fabric.state != NVML_GPU_FABRIC_STATE_COMPLETED || fabric.status != NVML_SUCCESS ||
      std::ranges::all_of(fabric.clusterUuid, [](auto byte) { return byte == 0; })) {
    return "";
  }
  const std::string cluster(std::begin(fabric.clusterUuid), std::end(fabric.clusterUuid));
  return absl::StrCat(absl::BytesToHexString(cluster), ".", fabric.cliqueId);
}

std::vector<MigInstance> MigInstances(nvmlDevice_t device) {
  unsigned mode = NVML_DEVICE_MIG_DISABLE;
  unsigned pending = 0;
  unsigned slots = 0;
  NVML_CALL(nvmlDeviceGetMigMode, device, &mode, &pending);
  if (mode == NVML_DEVICE_MIG_ENABLE) NVML_CALL(nvmlDeviceGetMaxMigDeviceCount, device, &slots);
  std::vector<MigInstance> instances;
  for (unsigned index = 0; index < slots; ++index) {
    nvmlDevice_t handle{};
    MigInstance instance;
    if (NVML_CALL(nvmlDeviceGetMigDeviceHandleByIndex, device, index, &handle) != NVML_SUCCESS ||
        ReadUuid(handle, instance.uuid) != NVML_SUCCESS) {
      continue;
    }
    unsigned gpu_instance = 0;
    unsigned compute_instance = 0;
    NVML_CALL(nvmlDeviceGetGpuInstanceId, handle, &gpu_instance);
    NVML_CALL(nvmlDeviceGetComputeInstanceId, handle, &compute_instance);
    instance.slot = absl::StrCat(gpu_instance, "/", compute_instance);
    instances.push_back(instance);
  }
  return instances;
}

// Only a GPU's identity is essential. Older drivers and GPUs lack the rest.
nvmlReturn_t Describe(nvmlDevice_t device, Gpu& gpu) {
  nvmlPciInfo_t pci{};
  nvmlReturn_t code = ReadUuid(device, gpu.uuid);
  if (code == NVML_SUCCESS) code = NVML_CALL(nvmlDeviceGetPciInfo_v3, device, &pci);
  if (code != NVML_SUCCESS) return code;
  gpu.pci_address = absl::StrFormat("%04x:%02x:%02x.0", pci.domain, pci.bus, pci.device);
  std::array<char, NVML_DEVICE_NAME_V2_BUFFER_SIZE> model{};
  NVML_CALL(nvmlDeviceGetName, device, model.data(), model.size());
  gpu.model = model.data();
  gpu.near_cpus = NearCpus(device);
  gpu.nvlink_domain = NvlinkDomain(device);
  gpu.instances = MigInstances(device);
  return NVML_SUCCESS;
}

}  // namespace

absl::StatusOr<std::vector<Gpu>> ListGpus() {
  std::vector<Gpu> gpus;

  nvmlReturn_t code = NVML_CALL(nvmlInit_v2);
  if (code == NVML_ERROR_DRIVER_NOT_LOADED) return gpus;  // Also CUDA's link-time stub says so.
  unsigned count = 0;
  if (code == NVML_SUCCESS) code = NVML_CALL(nvmlDeviceGetCount_v2, &count);
  if (code != NVML_SUCCESS) return Error("NVML does not start", code);
  for (unsigned index = 0; index < count; ++index) {
    nvmlDevice_t device{};
    code = NVML_CALL(nvmlDeviceGetHandleByIndex_v2, index, &device);
    if (code == NVML_ERROR_NO_PERMISSION) continue;
    Gpu& gpu = gpus.emplace_back(Gpu{.index = index});
    if (code == NVML_SUCCESS) code = Describe(device, gpu);
    if (code == NVML_SUCCESS) continue;
    const absl::Status error = Error(absl::StrCat("NVML cannot read GPU ", index), code);
    gpu = {.problem = std::string(error.message()), .index = index};
  }
  // An unreadable GPU has no address to sort by. NVML's own order is then the best guess.
  if (std::ranges::all_of(gpus, &std::string::empty, &Gpu::problem))
    std::ranges::sort(gpus, {}, &Gpu::pci_address);
  return gpus;
}

absl::StatusOr<std::vector<Gpu>> DiscoverGpus(absl::Duration timeout) {
  if (NvmlLibrary() == nullptr) return std::vector<Gpu>();
  const auto answer = CallInChild(
      [] {
        const auto gpus = ListGpus();
        const json result = gpus.ok() ? json(*gpus) : json(gpus.status().message());
        return result.dump(-1, ' ', false, json::error_handler_t::replace);
      },
      timeout);
  if (!answer.ok()) {
    return absl::Status(absl::IsDeadlineExceeded(answer.status())
                            ? absl::StatusCode::kDeadlineExceeded
                            : absl::StatusCode::kUnavailable,
                        absl::StrCat("NVML ", answer.status().message()));
  }
  const json result = json::parse(*answer, nullptr, /*allow_exceptions=*/false);
  if (result.is_array()) return result.get<std::vector<Gpu>>();
  return absl::UnavailableError(result.is_string() ? result.get<std::string>()
                                                   : "NVML gave no answer");
}

}  // namespace ptlaunch::devices
