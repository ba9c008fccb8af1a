// The batch host is the node on which SLURM runs a job's batch script, and SLURM ends the job when
// that script ends. If a job with --no-kill loses its batch host, the script never ends, and the
// other nodes would stay allocated until the time limit. So they must end the job themselves.
#ifndef PTLAUNCH_LAUNCHER_NODE_BATCH_HOST_H_
#define PTLAUNCH_LAUNCHER_NODE_BATCH_HOST_H_

#include <optional>
#include <string>

#include "absl/time/time.h"
#include "agent/agent.h"
#include "agent/process/shell_command.h"
#include "lib/job/job.h"
#include "lib/job/node_life.h"

namespace ptlaunch {

// Asks SLURM about the batch host while the job may be stuck for want of it, and makes this node
// leave if the batch host is lost.
class BatchHostWatch {
 public:
  BatchHostWatch(EventLoop& loop, const Job& job, agent::Agent& agent);

  // Call it for each directive from a coordinator in office.
  void Take(const v1::Directive& directive);

 private:
  bool IsStuck() const;
  void Poll();

  EventLoop& loop_;
  const Job& job_;
  agent::Agent& agent_;
  absl::Duration interval_;
  std::optional<absl::Duration> last_directive_;
  int64_t last_loss_ = 0;
  absl::Duration suspicious_until_ = -absl::InfiniteDuration();
  std::optional<agent::ShellCommand> question_;
  Timer next_poll_;
};

// Ends or requeues the SLURM job if its batch host is lost and this node is the one to do so. Call
// it in the keeper, once the agent has exited with `exit_code`.
void ReleaseOrphanedAllocation(const Job& job, const NodeLife& life, int exit_code);

// The file that has the job's output once the batch host is lost.
std::string FallbackOutputName(const std::string& slurm_job_id);

}  // namespace ptlaunch

#endif  // PTLAUNCH_LAUNCHER_NODE_BATCH_HOST_H_
