// The imaginary machine that all stand-ins describe. docs/gpu-testing.md lists its variables.
#ifndef PTLAUNCH_TESTS_STANDINS_MACHINE_H_
#define PTLAUNCH_TESTS_STANDINS_MACHINE_H_

#include <cstdlib>
#include <string>

namespace standin {

inline constexpr size_t kGpuMemory = size_t{8} << 30;
inline constexpr const char* kGpuName = "Stand-in GPU";

inline std::string Setting(const char* name, const char* fallback = "") {
  const char* value = std::getenv(name);
  return value == nullptr ? fallback : value;
}

inline int Number(const char* name, int fallback = 0) {
  const char* value = std::getenv(name);
  return value == nullptr ? fallback : static_cast<int>(std::strtol(value, nullptr, 10));
}

inline int GpuCount() { return Number("STANDIN_GPUS"); }
inline int PciBus(int gpu) { return 16 + gpu; }
inline std::string Uuid(int gpu) { return "GPU-" + std::to_string(10000 + gpu).substr(1); }

}  // namespace standin

#endif  // PTLAUNCH_TESTS_STANDINS_MACHINE_H_
