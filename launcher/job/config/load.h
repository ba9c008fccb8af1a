#ifndef PTLAUNCH_LAUNCHER_JOB_CONFIG_LOAD_H_
#define PTLAUNCH_LAUNCHER_JOB_CONFIG_LOAD_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "launcher/job/config/config.h"

namespace ptlaunch::config {

// A .py file is ColossalAI's, and is run by `python`. Any other is ptlaunch's or DeepSpeed's.
absl::StatusOr<Config> Load(const std::string& path, const std::string& python);

// The same for the content of a YAML or JSON file.
absl::StatusOr<Config> Parse(std::string_view path, std::string_view content);

}  // namespace ptlaunch::config

#endif  // PTLAUNCH_LAUNCHER_JOB_CONFIG_LOAD_H_
