#ifndef PTLAUNCH_LIB_WORKER_NCCL_LIBRARY_H_
#define PTLAUNCH_LIB_WORKER_NCCL_LIBRARY_H_

#include <nccl.h>

#include <string>
#include <string_view>

#include "lib/worker/shared_library.h"

namespace ptlaunch::worker {

// The NCCL that this process uses. An ID's maker and its users must have the same one.
class Nccl {
  explicit Nccl(void* library) : library_(library) {}
  void* library_;

 public:
  // Takes one that is loaded, else $PTLAUNCH_NCCL_LIBRARY, that of `python`'s environment, or the
  // system's.
  static const Nccl& Load(const std::string& python);

  // As in "2.28.9".
  std::string Version() const;
  // The file that was loaded.
  const char* Path() const;
  // Starts a single-use server thread in this process, and returns its address and password.
  ncclUniqueId MakeId() const;
  void Check(ncclResult_t code, std::string_view action) const;

  PTLAUNCH_LOADED(get_version, ncclGetVersion);
  PTLAUNCH_LOADED(get_id, ncclGetUniqueId);
  PTLAUNCH_LOADED(error_string, ncclGetErrorString);
  PTLAUNCH_LOADED(last_error, ncclGetLastError);
  PTLAUNCH_LOADED(init, ncclCommInitRankConfig);
  PTLAUNCH_LOADED(async_error, ncclCommGetAsyncError);
  PTLAUNCH_LOADED(abort, ncclCommAbort);
  PTLAUNCH_LOADED(destroy, ncclCommDestroy);
  PTLAUNCH_LOADED(all_reduce, ncclAllReduce);
  PTLAUNCH_LOADED(all_gather, ncclAllGather);
  PTLAUNCH_LOADED(reduce_scatter, ncclReduceScatter);
};

}  // namespace ptlaunch::worker

#endif  // PTLAUNCH_LIB_WORKER_NCCL_LIBRARY_H_
