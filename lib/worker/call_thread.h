// A call into NCCL or CUDA can wait for a peer with no time limit, and nothing may interrupt it. So
// such calls are made on another thread, which the caller can stop waiting for. A call may then
// outlive its caller, so it must own all that it uses.
#ifndef PTLAUNCH_LIB_WORKER_CALL_THREAD_H_
#define PTLAUNCH_LIB_WORKER_CALL_THREAD_H_

#include <chrono>
#include <functional>
#include <future>
#include <memory>

namespace ptlaunch::worker {

using Clock = std::chrono::steady_clock;
using Deadline = Clock::time_point;

// For rare calls: each gets a new thread.
std::future<void> CallOnNewThread(std::function<void()> call);

// For frequent calls: one thread makes them all. For one caller at a time.
class CallThread {
 public:
  CallThread() = default;
  CallThread(const CallThread&) = delete;
  // Does not wait for a call that is still running.
  ~CallThread();

  // Passes on what `call` throws. Returns false if `keep_waiting` returned false first. The thread
  // is then left to finish that call, and the next call gets a new thread.
  bool Run(std::function<void()> call, const std::function<bool()>& keep_waiting);

 private:
  class Inbox;

  void Dismiss();

  std::shared_ptr<Inbox> inbox_;  // Null while there is no thread.
};

}  // namespace ptlaunch::worker

#endif  // PTLAUNCH_LIB_WORKER_CALL_THREAD_H_
