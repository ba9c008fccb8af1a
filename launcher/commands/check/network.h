#ifndef PTLAUNCH_LAUNCHER_COMMANDS_CHECK_NETWORK_H_
#define PTLAUNCH_LAUNCHER_COMMANDS_CHECK_NETWORK_H_

#include "launcher/commands/check/findings.h"
#include "ptlaunch/context.h"

namespace ptlaunch::check {

// Whether each host can be reached at the addresses that gloo and NCCL will listen on.
void CheckNetwork(const Context& context, bool has_nccl, Findings& findings);

}  // namespace ptlaunch::check

#endif  // PTLAUNCH_LAUNCHER_COMMANDS_CHECK_NETWORK_H_
