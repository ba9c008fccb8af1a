// NVML, as far as ptlaunch and PyTorch call it.
#include <nvml.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <string>
#include <vector>

#include "tests/standins/machine.h"

struct nvmlDevice_st {  // NOLINT(readability-identifier-naming): the header names it.
  int index;
  int instance;  // -1 for a whole GPU.
};

using standin::Number;
using standin::Setting;

struct nvmlEventSet_st {  // NOLINT(readability-identifier-naming): the header names it.
  std::vector<nvmlDevice_t> devices;
  size_t signals_seen = 0;
};

namespace {

struct Signal {
  std::string kind;
  int gpu = 0;
  unsigned value = 0;
};

// The lines "HOST KIND GPU VALUE" that a test has written so far, as far as they are for this host.
std::vector<Signal> Signals() {
  std::array<char, 256> own{};
  gethostname(own.data(), own.size() - 1);
  std::ifstream file(Setting("STANDIN_HEALTH"));
  std::vector<Signal> signals;
  std::string host;
  for (Signal signal; file >> host >> signal.kind >> signal.gpu >> signal.value;) {
    if (host == own.data()) signals.push_back(signal);
  }
  return signals;
}

std::optional<unsigned> Latest(const std::string& kind, nvmlDevice_t device) {
  std::optional<unsigned> value;
  for (const Signal& signal : Signals()) {
    if (signal.kind == kind && signal.gpu == device->index) value = signal.value;
  }
  return value;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
nvmlReturn_t nvmlInit_v2() {
  const std::string fault = Setting("STANDIN_FAULT");
  if (fault == "crash") std::abort();
  while (fault == "hang") pause();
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
nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t* set) {
  *set = new nvmlEventSet_st;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types,
                                      nvmlEventSet_t set) {
  if ((types & nvmlEventTypeXidCriticalError) != 0) set->devices.push_back(device);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t* event, unsigned timeout_ms) {
  constexpr unsigned kPauseMs = 20;
  // Without a file, no event can come, and the real call sleeps too.
  const unsigned pause_ms = Setting("STANDIN_HEALTH").empty() ? timeout_ms : kPauseMs;
  for (unsigned waited = 0; waited < timeout_ms; waited += pause_ms, usleep(pause_ms * 1000)) {
    for (const std::vector<Signal> signals = Signals(); set->signals_seen < signals.size();) {
      const Signal& signal = signals[set->signals_seen++];
      for (nvmlDevice_t device : set->devices) {
        if (signal.kind != "xid" || signal.gpu != device->index) continue;
        *event = {.device = device,
                  .eventType = nvmlEventTypeXidCriticalError,
                  .eventData = signal.value};
        return NVML_SUCCESS;
      }
    }
  }
  return NVML_ERROR_TIMEOUT;
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t* fields) {
  if (Latest("lost", device)) return NVML_ERROR_GPU_IS_LOST;
  for (int i = 0; i < count; ++i) {
    nvmlFieldValue_t& field = fields[i];
    field.nvmlReturn = NVML_SUCCESS;
    field.valueType = NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
    field.value.ullVal = Latest("field" + std::to_string(field.fieldId), device).value_or(0);
  }
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned* count,
                                                     nvmlProcessInfo_t* processes) {
  const std::optional<unsigned> pid = Latest("process", device);
  *count = pid ? 1 : 0;
  if (pid) processes->pid = *pid;
  return NVML_SUCCESS;
}

// NOLINTEND(readability-identifier-naming)
