#include "lib/worker/communicator.h"

#include <chrono>

namespace ptlaunch::worker {

void Communicator::Use(const std::function<void(const Nccl&, ncclComm_t&)>& call) {
  const std::scoped_lock lock(inside_);
  if (ended_) throw Error("the communicator has ended");
  ncclComm_t handle = handle_;
  call(nccl_, handle);
  handle_ = handle;
}

const char* Communicator::AsyncError() {
  ncclResult_t code = ncclSuccess;
  if (const std::unique_lock lock(inside_, std::try_to_lock); lock && handle_ != nullptr)
    nccl_.async_error(handle_, &code);
  return code == ncclSuccess || code == ncclInProgress ? nullptr : nccl_.error_string(code);
}

void Communicator::End(Ending ending, const std::function<void()>& on_stuck) {
  ended_ = true;
  std::unique_lock lock(inside_, std::chrono::milliseconds(100));
  if (!lock) {
    on_stuck();
    lock.lock();
  }
  if (ncclComm_t handle = handle_.exchange(nullptr))
    (ending == Ending::kAbort ? nccl_.abort : nccl_.destroy)(handle);
}

}  // namespace ptlaunch::worker
