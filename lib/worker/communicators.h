// A rank's NCCL communicators, each made on first use, and the collectives over them.
#ifndef PTLAUNCH_LIB_WORKER_COMMUNICATORS_H_
#define PTLAUNCH_LIB_WORKER_COMMUNICATORS_H_

#include <nccl.h>

#include <functional>
#include <map>
#include <mutex>
#include <string>

#include "lib/worker/device.h"
#include "lib/worker/nccl_library.h"
#include "lib/worker/settings.h"
#include "lib/worker/watchdog.h"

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
  void Run(const topology::Group& group, std::string_view action,
           const std::function<ncclResult_t(ncclComm_t)>& call);
  void AllGather(const topology::Group& group, const void* from, void* to, size_t size);
  const topology::Group& MicsGroup(std::string_view name) const;
  char* Scratch(size_t size);
  void ThrowIfAborted();
  std::string TimedOut() const;

  const Settings& settings_;
  Device& device_;
  const Nccl& nccl_;
  std::mutex mutex_;
  std::map<std::string, ncclComm_t> by_group_;
  std::string abort_reason_;
  void* scratch_ = nullptr;
  size_t scratch_size_ = 0;
  Watchdog watchdog_;
};

}  // namespace ptlaunch::worker

#endif  // PTLAUNCH_LIB_WORKER_COMMUNICATORS_H_
