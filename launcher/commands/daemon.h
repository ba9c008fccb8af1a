#ifndef PTLAUNCH_LAUNCHER_COMMANDS_DAEMON_H_
#define PTLAUNCH_LAUNCHER_COMMANDS_DAEMON_H_

#include "absl/status/status.h"
#include "launcher/flags/flags.h"
#include "lib/job/credentials.h"

namespace ptlaunch {

// `ptlaunch coordinator`. It returns only if it cannot start.
absl::Status RunDaemon(FlagReader& flags, const Credentials& credentials);

}  // namespace ptlaunch

#endif  // PTLAUNCH_LAUNCHER_COMMANDS_DAEMON_H_
