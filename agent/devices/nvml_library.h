// NVML, loaded at run time, so that ptlaunch also starts on a machine without a driver.
#ifndef PTLAUNCH_AGENT_DEVICES_NVML_LIBRARY_H_
#define PTLAUNCH_AGENT_DEVICES_NVML_LIBRARY_H_

#include <dlfcn.h>
#include <nvml.h>

// Calls a function of the loaded library with the type that the header gives it.
#define NVML_CALL(name, ...) \
  ::ptlaunch::devices::CallNvml<decltype(name)>(#name __VA_OPT__(, ) __VA_ARGS__)

namespace ptlaunch::devices {

// Null if the machine has no NVML. Loading the library does not yet touch the driver.
inline void* NvmlLibrary() {
  static void* const library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
  return library;
}

template <typename Function, typename... Arguments>
nvmlReturn_t CallNvml(const char* name, Arguments... arguments) {
  auto* function = reinterpret_cast<Function*>(dlsym(NvmlLibrary(), name));
  return function == nullptr ? NVML_ERROR_FUNCTION_NOT_FOUND : function(arguments...);
}

}  // namespace ptlaunch::devices

#endif  // PTLAUNCH_AGENT_DEVICES_NVML_LIBRARY_H_
