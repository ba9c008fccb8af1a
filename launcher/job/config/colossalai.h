#ifndef PTLAUNCH_LAUNCHER_JOB_CONFIG_COLOSSALAI_H_
#define PTLAUNCH_LAUNCHER_JOB_CONFIG_COLOSSALAI_H_

#include <string>

#include "absl/status/statusor.h"
#include "launcher/job/config/config.h"

namespace ptlaunch::config {

// Runs the file, and takes its `parallel` setting. It implies ColossalAI's order of axes.
absl::StatusOr<Config> LoadColossalAi(const std::string& path, const std::string& python);

}  // namespace ptlaunch::config

#endif  // PTLAUNCH_LAUNCHER_JOB_CONFIG_COLOSSALAI_H_
