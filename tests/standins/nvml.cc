// NVML, as far as ptlaunch and PyTorch call it.
#include <nvml.h>

#include <cstdio>
#include <cstdlib>
#include <string>

#include "tests/standins/machine.h"

struct nvmlDevice_st {  // NOLINT(readability-identifier-naming): the header names it.
  int index;
  int instance;  // -1 for a whole GPU.
};

using standin::Number;
using standin::Setting;

// NOLINTBEGIN(readability-identifier-naming)
nvmlReturn_t nvmlInit_v2() {
  const std::string fault = Setting("STANDIN_FAULT");
  if (fault == "crash") std::abort();
  return fault == "mismatch" ? NVML_ERROR_LIB_RM_VERSION_MISMATCH : NVML_SUCCESS;
}

#undef nvmlInit
extern "C" nvmlReturn_t nvmlInit() { return nvmlInit_v2(); }

const char* nvmlErrorString(nvmlReturn_t code) {
  return code == NVML_ERROR_GPU_IS_LOST ? "GPU is lost" : "Driver/library version mismatch";
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned* count) {
  *count = standin::GpuCount();
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* device) {
  if (Setting("STANDIN_LOST_GPU") == std::to_string(index)) return NVML_ERROR_GPU_IS_LOST;
  *device = new nvmlDevice_st{static_cast<int>(index), -1};
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* uuid, unsigned length) {
  if (device->instance < 0) {
    std::snprintf(uuid, length, "%s", standin::Uuid(device->index).c_str());
  } else {
    std::snprintf(uuid, length, "MIG-%04d", device->instance);
  }
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t* pci) {
  *pci = {.domain = 0xfffe, .bus = static_cast<unsigned>(standin::PciBus(device->index))};
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCpuAffinity(nvmlDevice_t device, unsigned, unsigned long* mask) {
  const std::string masks = Setting("STANDIN_NEAR");
  const char* rest = masks.c_str();
  for (int i = 0; i <= device->index; ++i) {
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
  if (static_cast<int>(index) >= Number("STANDIN_MIG")) return NVML_ERROR_NOT_FOUND;
  *instance = new nvmlDevice_st{device->index, static_cast<int>(index)};
  return NVML_SUCCESS;
}
// NOLINTEND(readability-identifier-naming)
