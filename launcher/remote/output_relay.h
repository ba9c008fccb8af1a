// Lets a node of a SLURM batch job outlive the srun that has started it. Once srun's host is lost,
// whatever a task writes to srun vanishes, and soon blocks. So a process is put between the node
// and SLURM. It passes the launcher's pulses in and the output out, and while the pulses are
// missing it appends the output to a file instead.
#ifndef PTLAUNCH_LAUNCHER_REMOTE_OUTPUT_RELAY_H_
#define PTLAUNCH_LAUNCHER_REMOTE_OUTPUT_RELAY_H_

#include <string>

#include "absl/status/status.h"
#include "lib/job/node_life.h"

namespace ptlaunch::remote {

// Forks. The child returns, with pipes as its standard streams. The parent becomes the relay, and
// exits as the child does. Lines that begin with `marker` are for the launcher, and stay out of the
// file. The caller must not have started a thread.
absl::Status InterposeRelay(const std::string& path, const std::string& marker, NodeLife& life);

}  // namespace ptlaunch::remote

#endif  // PTLAUNCH_LAUNCHER_REMOTE_OUTPUT_RELAY_H_
