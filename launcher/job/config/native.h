#ifndef PTLAUNCH_LAUNCHER_JOB_CONFIG_NATIVE_H_
#define PTLAUNCH_LAUNCHER_JOB_CONFIG_NATIVE_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "launcher/job/config/config.h"

namespace ptlaunch::config {

// ptlaunch's own format: flags as keys, `version`, and NCCL options by group under `nccl`.
inline constexpr int kFormatVersion = 1;

absl::StatusOr<Config> ReadNative(std::string_view path, const Value& root);

}  // namespace ptlaunch::config

#endif  // PTLAUNCH_LAUNCHER_JOB_CONFIG_NATIVE_H_
