#ifndef PTLAUNCH_AGENT_LOGS_DESTINATION_H_
#define PTLAUNCH_AGENT_LOGS_DESTINATION_H_

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace ptlaunch::agent {

// Takes output, and blocks until it is written. After an error it discards: a full disk or a closed
// pipe does not end the job.
using Destination = std::function<void(std::string_view)>;

// `on_error` is called once.
absl::StatusOr<Destination> OpenLogFile(const std::string& path,
                                        std::function<void(std::string)> on_error);

// For the launcher's stdout or stderr, which other processes may write to as well.
Destination SharedDestination(int fd);

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_LOGS_DESTINATION_H_
