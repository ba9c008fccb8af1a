#ifndef PTLAUNCH_LAUNCHER_COMMANDS_CHECK_ALL_REDUCE_H_
#define PTLAUNCH_LAUNCHER_COMMANDS_CHECK_ALL_REDUCE_H_

#include <string_view>

#include "launcher/commands/check/findings.h"
#include "ptlaunch/context.h"

namespace ptlaunch::check {

// Verifies and times an all-reduce over every group of `group`'s kind at once, and names the slow
// groups. Every rank calls it.
void CheckAllReduce(const Context& context, const Group& group, std::string_view topic,
                    Findings& findings);

}  // namespace ptlaunch::check

#endif  // PTLAUNCH_LAUNCHER_COMMANDS_CHECK_ALL_REDUCE_H_
