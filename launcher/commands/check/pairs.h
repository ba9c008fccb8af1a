#ifndef PTLAUNCH_LAUNCHER_COMMANDS_CHECK_PAIRS_H_
#define PTLAUNCH_LAUNCHER_COMMANDS_CHECK_PAIRS_H_

namespace ptlaunch::check {

// The worker of the pairwise check, which the launcher starts in place of the user's program. A
// host that the check singles out asks to be replaced.
void CheckPairs();

}  // namespace ptlaunch::check

#endif  // PTLAUNCH_LAUNCHER_COMMANDS_CHECK_PAIRS_H_
