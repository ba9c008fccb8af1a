#ifndef PTLAUNCH_LAUNCHER_JOB_PLATFORM_HOST_LIST_H_
#define PTLAUNCH_LAUNCHER_JOB_PLATFORM_HOST_LIST_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace ptlaunch::platform {

// Expands SLURM's notation, as in "gpu[01-04,07],login". Order and duplicates are kept.
absl::StatusOr<std::vector<std::string>> ExpandHostList(std::string_view text);

}  // namespace ptlaunch::platform

#endif  // PTLAUNCH_LAUNCHER_JOB_PLATFORM_HOST_LIST_H_
