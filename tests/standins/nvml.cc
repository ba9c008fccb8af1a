// A libnvidia-ml.so.1 for machines with no GPU. The environment describes what it reports:
//
//   STANDIN_GPUS    how many. GPU i has the UUID GPU-000i
//   STANDIN_NEAR    for each GPU, a hexadecimal mask of the CPUs near it, separated by commas
//   STANDIN_MIG     the MIG instances of GPU 0
//   STANDIN_CLIQUE  the multi-node NVLink clique
//   STANDIN_FAULT   "mismatch", or "crash"
#include <nvml.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>

struct nvmlDevice_st {  // NOLINT(readability-identifier-naming): the header names it.
  unsigned index;
  int instance;  // -1 for a whole GPU.
};

namespace {

const char* Setting(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

unsigned Number(const char* name) { return std::strtoul(Setting(name), nullptr, 10); }

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
nvmlReturn_t nvmlInit_v2() {
  const std::string_view fault = Setting("STANDIN_FAULT");
  if (fault == "crash") std::abort();
  return fault == "mismatch" ? NVML_ERROR_LIB_RM_VERSION_MISMATCH : NVML_SUCCESS;
}

const char* nvmlErrorString(nvmlReturn_t) { return "Driver/library version mismatch"; }

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned* count) {
  *count = Number("STANDIN_GPUS");
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* device) {
  *device = new nvmlDevice_st{index, -1};
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* uuid, unsigned length) {
  if (device->instance < 0) {
    std::snprintf(uuid, length, "GPU-%04u", device->index);
  } else {
    std::snprintf(uuid, length, "MIG-%04d", device->instance);
  }
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t* pci) {
  *pci = {.domain = 0xfffe, .bus = 16 + device->index};
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCpuAffinity(nvmlDevice_t device, unsigned, unsigned long* mask) {
  const char* rest = Setting("STANDIN_NEAR");
  for (unsigned i = 0; i <= device->index; ++i) {
    if (*rest == 0) return NVML_ERROR_NOT_SUPPORTED;
    char* end = nullptr;
    *mask = std::strtoul(rest, &end, 16);
    rest = *end == 0 ? end : end + 1;
  }
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t, nvmlGpuFabricInfoV_t* fabric) {
  if (Number("STANDIN_CLIQUE") == 0) return NVML_ERROR_NOT_SUPPORTED;
  fabric->state = NVML_GPU_FABRIC_STATE_COMPLETED;
  fabric->clusterUuid[0] = 1;
  fabric->cliqueId = Number("STANDIN_CLIQUE");
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned* mode, unsigned*) {
  if (device->index == 0 && Number("STANDIN_MIG") > 0) *mode = NVML_DEVICE_MIG_ENABLE;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t, unsigned* count) {
  *count = 7;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index,
                                                 nvmlDevice_t* instance) {
  if (index >= Number("STANDIN_MIG")) return NVML_ERROR_NOT_FOUND;
  *instance = new nvmlDevice_st{device->index, static_cast<int>(index)};
  return NVML_SUCCESS;
}
// NOLINTEND(readability-identifier-naming)
