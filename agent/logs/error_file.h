// The error.json that torch's @record decorator writes.
#ifndef PTLAUNCH_AGENT_LOGS_ERROR_FILE_H_
#define PTLAUNCH_AGENT_LOGS_ERROR_FILE_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "proto/messages.pb.h"

namespace ptlaunch::agent {

// Takes what it can. A worker that was killed while writing leaves a file that gives nothing.
v1::Evidence ParseErrorFile(std::string_view content);

// The same shape, with message.errorCode added as torchrun does: minus the signal for a worker that
// one killed. `now` is in seconds since the epoch.
std::string FormatErrorFile(const v1::Cause& cause, int64_t now);

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_LOGS_ERROR_FILE_H_
