#ifndef PTLAUNCH_LIB_WORKER_COMMUNICATOR_H_
#define PTLAUNCH_LIB_WORKER_COMMUNICATOR_H_

#include <nccl.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>

#include "lib/worker/nccl_library.h"

namespace ptlaunch::worker {

// One NCCL communicator. Aborting a communicator frees it, so NCCL forbids that while another
// thread is inside a call on it. So End() waits until no thread is inside Use().
class Communicator {
 public:
  enum class Ending : uint8_t { kDestroy, kAbort };

  explicit Communicator(const Nccl& nccl) : nccl_(nccl) {}

  // Null before Use() has made it, and after End().
  ncclComm_t handle() const { return handle_; }

  // `call` may set the handle. Throws if the communicator has ended.
  void Use(const std::function<void(const Nccl&, ncclComm_t&)>& call);
  // What NCCL has noticed in the background, or null. It never waits.
  const char* AsyncError();
  // Calls `on_stuck` first if a thread stays inside Use(), since that wait may never end.
  void End(Ending ending, const std::function<void()>& on_stuck);

 private:
  const Nccl& nccl_;
  std::timed_mutex inside_;
  std::atomic<ncclComm_t> handle_ = nullptr;
  std::atomic<bool> ended_ = false;
};

}  // namespace ptlaunch::worker

#endif  // PTLAUNCH_LIB_WORKER_COMMUNICATOR_H_
