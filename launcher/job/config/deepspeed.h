#ifndef PTLAUNCH_LAUNCHER_JOB_CONFIG_DEEPSPEED_H_
#define PTLAUNCH_LAUNCHER_JOB_CONFIG_DEEPSPEED_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "launcher/job/config/config.h"

namespace ptlaunch::config {

bool IsDeepSpeed(const Value& root);

// Takes the mics_* keys, and leaves the rest to DeepSpeed.
absl::StatusOr<Config> ReadDeepSpeed(std::string_view path, const Value& root);

}  // namespace ptlaunch::config

#endif  // PTLAUNCH_LAUNCHER_JOB_CONFIG_DEEPSPEED_H_
