#ifndef PTLAUNCH_AGENT_LOGS_LOG_FILE_H_
#define PTLAUNCH_AGENT_LOGS_LOG_FILE_H_

#include <functional>
#include <string>
#include <string_view>

namespace ptlaunch::agent {

// Takes output, and blocks until the output is written. After an error it discards, because a full
// disk must not end the job.
using LogFile = std::function<void(std::string_view)>;

// Creates the file, unless that would leave fewer than `keep_free` descriptors. The result is empty
// if there is no file. `on_error` gets the first error, now or later, as an errno.
LogFile OpenLogFile(const std::string& path, int keep_free, std::function<void(int)> on_error);

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_LOGS_LOG_FILE_H_
