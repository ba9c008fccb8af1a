#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_ADMISSION_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_ADMISSION_H_

#include <optional>
#include <string>

#include "proto/messages.pb.h"

namespace ptlaunch::coordinator {

// Whether a ptlaunch could have sent this. Nothing else may rely on what a peer says.
bool IsWellFormed(const v1::AgentState& state);

// Why a newcomer cannot belong to the job, whoever else has joined, in the words of its flags.
std::optional<std::string> FindObjection(const v1::Settings& job, const v1::AgentState& newcomer);

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_ADMISSION_H_
