// A rank's NCCL communicators, each made on first use, and the collectives over them.
#ifndef PTLAUNCH_LIB_WORKER_COMMUNICATORS_H_
#define PTLAUNCH_LIB_WORKER_COMMUNICATORS_H_

#include <nccl.h>

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "lib/worker/agent_link.h"
#include "lib/worker/call_thread.h"
#include "lib/worker/communicator.h"
#include "lib/worker/device.h"
#include "lib/worker/nccl_library.h"
#include "lib/worker/settings.h"

namespace ptlaunch::worker {

// A fresh ID, made by the group's first rank. Every member calls it. It needs no GPU.
ncclUniqueId ShareUniqueId(const Settings& settings, const topology::Group& group,
                           const Patience& patience = {});

// For one thread at a time, except Abort(). Collectives are queued on the device's stream.
//
// Any NCCL call can block: NCCL connects to peers when a call first needs an algorithm, which
// depends on the call's size, and a launch waits while the stream's queue is full. So every method
// takes a deadline. Missing it, or an NCCL error, aborts all communicators and throws.
class Communicators {
 public:
  // NCCL is loaded only when the first communicator is made.
  Communicators(const Settings& settings, Device& device) : settings_(settings), device_(device) {}

  ncclComm_t Get(const topology::Group& group, Deadline deadline);

  void AllReduce(const topology::Group& group, void* data, size_t count, ncclDataType_t type,
                 ncclRedOp_t op, Deadline deadline);
  void AllGatherRows(const topology::Group& group, const void* from, void* to, size_t rows,
                     size_t row_size, Deadline deadline);
  void GatherShards(const void* shard, void* whole, size_t shard_size, Deadline deadline);
  void ReduceGradients(const void* whole, void* shard, size_t shard_count, ncclDataType_t type,
                       ncclRedOp_t op, Deadline deadline);

  // Waits for the stream.
  void Synchronize(Deadline deadline);
  // Returns within seconds. A communicator that a thread is stuck in is aborted if that thread ever
  // leaves it.
  void Abort(const std::string& reason);
  // Destroys the communicators that were not aborted.
  void Close(Deadline deadline);

 private:
  using ByGroup = std::map<std::string, std::shared_ptr<Communicator>>;
  using NcclCall = std::function<ncclResult_t(const Nccl&, ncclComm_t&)>;

  std::shared_ptr<Communicator> FindOrMake(const topology::Group& group, Deadline deadline);
  void Await(const std::string& action, std::function<void()> call, Deadline deadline);
  void Run(const topology::Group& group, std::string_view kind, NcclCall call, Deadline deadline);
  void AllGather(const topology::Group& group, const void* from, void* to, size_t size,
                 Deadline deadline);
  void EndAll(Communicator::Ending ending, Deadline deadline);
  std::string FindProblem(Deadline deadline);
  const topology::Group& MicsGroup(std::string_view name) const;
  char* Scratch(size_t size, Deadline deadline);
  void ThrowIfAborted();
  std::string TimedOut() const;

  const Settings& settings_;
  Device& device_;
  CallThread call_thread_;
  // Guards the two members below. It is never held during a call that can block.
  std::mutex mutex_;
  ByGroup by_group_;
  std::string abort_reason_;
  void* scratch_ = nullptr;
  size_t scratch_size_ = 0;
};

}  // namespace ptlaunch::worker

#endif  // PTLAUNCH_LIB_WORKER_COMMUNICATORS_H_
