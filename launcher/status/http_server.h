#ifndef PTLAUNCH_LAUNCHER_STATUS_HTTP_SERVER_H_
#define PTLAUNCH_LAUNCHER_STATUS_HTTP_SERVER_H_

#include <string>

#include "absl/status/statusor.h"
#include "launcher/status/handle.h"
#include "lib/os/net.h"

namespace ptlaunch::control {

// Serves the read-only views, on a thread of its own, for the rest of the process's life. It asks
// the coordinator as `ptlaunch status` would, so it works on any node. Returns a line that says
// where.
absl::StatusOr<std::string> ServeHttp(const HostPort& where, const HandleServer& handle);

}  // namespace ptlaunch::control

#endif  // PTLAUNCH_LAUNCHER_STATUS_HTTP_SERVER_H_
