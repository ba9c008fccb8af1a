// A rank's NCCL communicators, each made on first use, and the collectives over them.
#ifndef PTLAUNCH_LIB_WORKER_COMMUNICATORS_H_
#define PTLAUNCH_LIB_WORKER_COMMUNICATORS_H_

#include <nccl.h>

#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>

#include "lib/worker/device.h"
#include "lib/worker/nccl_library.h"
#include "lib/worker/settings.h"

namespace ptlaunch::worker {

// A fresh ID, made by the group's first rank. Every member calls it. It needs no GPU.
ncclUniqueId ShareUniqueId(const Settings& settings, const topology::Group& group);

// For one thread at a time, except Abort(). Collectives are queued on the device's stream.
class Communicators {
 public:
  Communicators(const Settings& settings, Device& device);
  ~Communicators();

  ncclComm_t Get(const topology::Group& group);

  void AllReduce(const topology::Group& group, void* data, size_t count, ncclDataType_t type);
  void AllGatherRows(const topology::Group& group, const void* from, void* to, size_t rows,
                     size_t row_size);
  void GatherShards(const void* shard, void* whole, size_t shard_size);
  void ReduceGradients(const void* whole, void* shard, size_t shard_count, ncclDataType_t type,
                       ncclRedOp_t op);

  // Waits for the stream. An error or the deadline aborts every communicator.
  void Synchronize();
  void Abort(const std::string& reason);

 private:
  ncclComm_t Create(const topology::Group& group);
  void Await(const std::string& action, std::function<void()> call);
  void EndAll(const std::map<std::string, ncclComm_t>& communicators,
              ncclResult_t (*end)(ncclComm_t)) const;
  void Run(const topology::Group& group, std::string_view kind,
           const std::function<ncclResult_t(ncclComm_t)>& call);
  void AllGather(const topology::Group& group, const void* from, void* to, size_t size);
  const topology::Group& MicsGroup(std::string_view name) const;
  char* Scratch(size_t size);
  void ThrowIfAborted();
  std::string TimedOut() const;

  const Settings& settings_;
  Device& device_;
  const Nccl& nccl_;
  // Held while NCCL is called, since it must not be aborted in the middle of a call.
  std::mutex mutex_;
  // Each group's kinds of collective that have run, and so have their connections.
  std::set<std::pair<std::string, std::string_view>> connected_;
  std::map<std::string, ncclComm_t> by_group_;
  std::string abort_reason_;
  void* scratch_ = nullptr;
  size_t scratch_size_ = 0;
};

}  // namespace ptlaunch::worker

#endif  // PTLAUNCH_LIB_WORKER_COMMUNICATORS_H_
