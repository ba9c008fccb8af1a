#include "agent/devices/gpu_monitor.h"

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "agent/devices/nvml_library.h"
#include "lib/os/process_table.h"

namespace ptlaunch::devices {
namespace {

// The driver takes a few seconds to free a large worker's memory.
constexpr absl::Duration kTimeToFreeMemory = absl::Seconds(10);

std::optional<Fault> FaultOfCode(nvmlReturn_t code) {
  if (code == NVML_ERROR_GPU_IS_LOST) return Fault{true, "is lost to its driver"};
  if (code == NVML_ERROR_RESET_REQUIRED) return Fault{true, "needs a reset, says its driver"};
  return std::nullopt;
}

uint64_t NumberIn(const nvmlFieldValue_t& field) {
  if (field.nvmlReturn != NVML_SUCCESS) return 0;
  const bool is_wide = field.valueType == NVML_VALUE_TYPE_UNSIGNED_LONG_LONG ||
                       field.valueType == NVML_VALUE_TYPE_UNSIGNED_LONG;
  return is_wide ? field.value.ullVal : field.value.uiVal;
}

bool DescendsFrom(pid_t pid, pid_t ancestor) {
  auto process = FindProcess(pid);
  while (process && process->parent != ancestor) process = FindProcess(process->parent);
  return process.has_value();
}

}  // namespace

GpuMonitor::GpuMonitor(const std::vector<Device>& devices, const std::string& hostname, pid_t agent)
    : agent_(agent) {
  if (NVML_CALL(nvmlEventSetCreate, &events_) != NVML_SUCCESS) events_ = nullptr;
  for (const Device& device : devices) {
    // MIG instances share a GPU.
    if (std::ranges::contains(gpus_, device.gpu->index, &Watched::index)) continue;
    Watched& gpu = gpus_.emplace_back(
        absl::StrCat(absl::ascii_isdigit(device.id[0]) ? "GPU " : "", device.id, " of ", hostname),
        device.gpu->index);
    if (NVML_CALL(nvmlDeviceGetHandleByIndex_v2, gpu.index, &gpu.handle) != NVML_SUCCESS) {
      gpu.handle = nullptr;
    } else if (events_ != nullptr) {
      NVML_CALL(nvmlDeviceRegisterEvents, gpu.handle, nvmlEventTypeXidCriticalError, events_);
    }
  }
}

std::optional<Fault> GpuMonitor::AwaitXid() const {
  constexpr unsigned kWaitMs = 60'000;
  while (events_ != nullptr) {
    nvmlEventData_t event{};
    const nvmlReturn_t code = NVML_CALL(nvmlEventSetWait_v2, events_, &event, kWaitMs);
    if (code != NVML_SUCCESS) {
      absl::SleepFor(absl::Seconds(code == NVML_ERROR_TIMEOUT ? 0 : 1));
      continue;
    }
    const auto gpu = std::ranges::find(gpus_, event.device, &Watched::handle);
    const std::optional<Fault> fault = FaultOfXid(event.eventData);
    if (fault && gpu != gpus_.end())
      return Fault{fault->is_lasting, absl::StrCat(gpu->name, " ", fault->text)};
  }
  return std::nullopt;
}

std::optional<Fault> GpuMonitor::Poll(absl::Duration now) {
  std::optional<Fault> worst;
  for (Watched& gpu : gpus_) {
    std::optional<Fault> fault;
    if (gpu.handle == nullptr) {
      nvmlDevice_t handle = nullptr;
      fault = FaultOfCode(NVML_CALL(nvmlDeviceGetHandleByIndex_v2, gpu.index, &handle));
    } else {
      fault = ReadFields(gpu);
      KeepWorse(fault, FindHeldMemory(gpu, now));
    }
    if (fault) KeepWorse(worst, Fault{fault->is_lasting, absl::StrCat(gpu.name, " ", fault->text)});
  }
  return worst;
}

std::optional<Fault> GpuMonitor::ReadFields(Watched& gpu) {
  std::array<nvmlFieldValue_t, 3> fields = {{{.fieldId = NVML_FI_DEV_GET_GPU_RECOVERY_ACTION},
                                             {.fieldId = NVML_FI_DEV_ECC_DBE_VOL_TOTAL},
                                             {.fieldId = NVML_FI_DEV_REMAPPED_FAILURE}}};
  const nvmlReturn_t code =
      NVML_CALL(nvmlDeviceGetFieldValues, gpu.handle, fields.size(), fields.data());
  if (code != NVML_SUCCESS) return FaultOfCode(code);
  const auto& [action, double_bit, remapping] = fields;
  std::optional<Fault> fault = FaultOfRecoveryAction(NumberIn(action));
  for (const nvmlFieldValue_t& field : fields) KeepWorse(fault, FaultOfCode(field.nvmlReturn));
  if (!gpu.double_bit_errors && double_bit.nvmlReturn == NVML_SUCCESS)
    gpu.double_bit_errors = NumberIn(double_bit);
  if (NumberIn(double_bit) > gpu.double_bit_errors.value_or(0))
    KeepWorse(fault, Fault{true, "has had an ECC error that could not be corrected"});
  if (NumberIn(remapping) != 0)
    KeepWorse(fault, Fault{true, "has a bad memory row that could not be remapped"});
  return fault;
}

// In a container, NVML's pids may be those of another namespace. So a pid counts only if it has
// been seen as a live worker.
std::optional<Fault> GpuMonitor::FindHeldMemory(Watched& gpu, absl::Duration now) const {
  std::array<nvmlProcessInfo_t, 256> holders{};
  unsigned count = holders.size();
  if (NVML_CALL(nvmlDeviceGetComputeRunningProcesses_v3, gpu.handle, &count, holders.data()) !=
      NVML_SUCCESS)
    return std::nullopt;
  std::optional<Fault> fault;
  const std::map<pid_t, absl::Duration> known = std::exchange(gpu.workers, {});
  for (const nvmlProcessInfo_t& holder : std::span(holders).first(count)) {
    const auto pid = static_cast<pid_t>(holder.pid);
    if (DescendsFrom(pid, agent_)) {
      gpu.workers[pid] = now;
    } else if (known.contains(pid) && !ProcessExists(pid)) {
      gpu.workers[pid] = known.at(pid);
      if (now - known.at(pid) >= kTimeToFreeMemory)
        fault =
            Fault{false, absl::StrCat("still holds the memory of a dead worker (pid ", pid, ")")};
    }
  }
  return fault;
}

}  // namespace ptlaunch::devices
