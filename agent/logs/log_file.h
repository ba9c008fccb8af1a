#ifndef PTLAUNCH_AGENT_LOGS_LOG_FILE_H_
#define PTLAUNCH_AGENT_LOGS_LOG_FILE_H_

#include <functional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace ptlaunch::agent {

// Takes output, and blocks until it is written. After an error it discards: a full disk does not
// end the job.
using LogFile = std::function<void(std::string_view)>;

// `on_error` is called once.
absl::StatusOr<LogFile> OpenLogFile(const std::string& path,
                                    std::function<void(std::string)> on_error);

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_LOGS_LOG_FILE_H_
