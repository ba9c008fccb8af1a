#ifndef PTLAUNCH_LIB_JOB_NODE_LIFE_H_
#define PTLAUNCH_LIB_JOB_NODE_LIFE_H_

#include <atomic>
#include <cstdint>

namespace ptlaunch {

// What a node's processes tell each other about its part in the job. It lies in shared memory, so
// the keeper can read it even after the agent has been killed.
struct NodeLife {
  // Call it before forking the processes that share the result, which is never freed.
  static NodeLife& Share();

  // The job cannot go on without this node, so the node's exit code is the job's.
  std::atomic<bool> speaks_for_job;
  // The node does what is done once for the whole job, and is sure that no other node does.
  std::atomic<bool> is_herald;
  std::atomic<bool> has_verdict;
  // The job has lost a node, or the node has lost its coordinator.
  std::atomic<bool> saw_loss;
  // The node has ended without the verdict, for lack of a coordinator or of other nodes.
  std::atomic<bool> was_stranded;
  // Rises whenever the launcher that has started this node shows that it is alive.
  std::atomic<int64_t> pulses;
};

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_JOB_NODE_LIFE_H_
