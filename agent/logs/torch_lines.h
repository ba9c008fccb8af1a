// Lines that PyTorch's C++ code writes into a worker's output.
#ifndef PTLAUNCH_AGENT_LOGS_TORCH_LINES_H_
#define PTLAUNCH_AGENT_LOGS_TORCH_LINES_H_

#include <string>
#include <string_view>

namespace ptlaunch::agent {

// Whether `text` is only what the watchdog of a process group writes. The watchdog writes because a
// job is stuck, so such text is no progress.
bool IsWatchdogOutput(std::string_view text);

bool ReportsNcclTimeout(std::string_view text);

// A C++ error comes with dozens of "frame #N" lines, which would crowd out the error itself.
void DropCppFrames(std::string& text);

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_LOGS_TORCH_LINES_H_
