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
#include "lib/os/subprocess.h"

// Calls a function of the loaded library with the type that the header gives it.
#define NVML_CALL(name, ...) Call<decltype(name)>(#name __VA_OPT__(, ) __VA_ARGS__)

namespace ptlaunch::devices {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(MigInstance, uuid, slot)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Gpu, uuid, model, pci_address, near_cpus, nvlink_domain,
                                   instances, problem)

namespace {

using nlohmann::json;

constexpr const char* kLibrary = "libnvidia-ml.so.1";

class Nvml {
 public:
  absl::StatusOr<std::vector<Gpu>> ListGpus() const {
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
      Gpu& gpu = gpus.emplace_back();
      if (code == NVML_SUCCESS) code = Describe(device, gpu);
      if (code == NVML_SUCCESS) continue;
      const absl::Status error = Error(absl::StrCat("NVML cannot read GPU ", index), code);
      gpu = {.problem = std::string(error.message())};
    }
    // An unreadable GPU has no address to sort by. NVML's own order is then the best guess.
    if (std::ranges::all_of(gpus, &std::string::empty, &Gpu::problem))
      std::ranges::sort(gpus, {}, &Gpu::pci_address);
    return gpus;
  }

 private:
  template <typename Function, typename... Arguments>
  nvmlReturn_t Call(const char* name, Arguments... arguments) const {
    auto* function = reinterpret_cast<Function*>(dlsym(library_, name));
    return function == nullptr ? NVML_ERROR_FUNCTION_NOT_FOUND : function(arguments...);
  }

  absl::Status Error(std::string_view what, nvmlReturn_t code) const {
    auto* describe =
        reinterpret_cast<decltype(nvmlErrorString)*>(dlsym(library_, "nvmlErrorString"));
    return absl::UnavailableError(absl::StrCat(
        what, ": ", describe == nullptr ? "error" : describe(code), " (code ", code, ")"));
  }

  nvmlReturn_t ReadUuid(nvmlDevice_t device, std::string& uuid) const {
    std::array<char, NVML_DEVICE_UUID_V2_BUFFER_SIZE> text{};
    const nvmlReturn_t code = NVML_CALL(nvmlDeviceGetUUID, device, text.data(), text.size());
    uuid = text.data();
    return code;
  }

  // Only a GPU's identity is essential. Older drivers and GPUs lack the rest.
  nvmlReturn_t Describe(nvmlDevice_t device, Gpu& gpu) const {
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

  std::vector<int> NearCpus(nvmlDevice_t device) const {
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
  std::string NvlinkDomain(nvmlDevice_t device) const {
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

  std::vector<MigInstance> MigInstances(nvmlDevice_t device) const {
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

  void* library_ = dlopen(kLibrary, RTLD_NOW | RTLD_LOCAL);
};

}  // namespace

absl::StatusOr<std::vector<Gpu>> DiscoverGpus(absl::Duration timeout) {
  // Loading it does not yet touch the driver. Where it is absent, this saves a process.
  if (dlopen(kLibrary, RTLD_NOW | RTLD_LOCAL) == nullptr) return std::vector<Gpu>();
  const auto answer = CallInChild(
      [] {
        const auto gpus = Nvml().ListGpus();
        const json result = gpus.ok() ? json(*gpus) : json(gpus.status().message());
        return result.dump(-1, ' ', false, json::error_handler_t::replace);
      },
      timeout);
  if (!answer.ok()) return absl::UnavailableError(absl::StrCat("NVML ", answer.status().message()));
  const json result = json::parse(*answer, nullptr, /*allow_exceptions=*/false);
  if (result.is_array()) return result.get<std::vector<Gpu>>();
  return absl::UnavailableError(result.is_string() ? result.get<std::string>()
                                                   : "NVML gave no answer");
}

}  // namespace ptlaunch::devices
