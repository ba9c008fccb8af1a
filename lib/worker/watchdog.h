#ifndef PTLAUNCH_LIB_WORKER_WATCHDOG_H_
#define PTLAUNCH_LIB_WORKER_WATCHDOG_H_

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

namespace ptlaunch::worker {

// Calls `on_expiry`, on a thread of its own, when a call takes too long. NCCL blocks while it
// connects to a peer, and only an abort from another thread ends that wait.
class Watchdog {
 public:
  Watchdog(std::chrono::milliseconds timeout, std::function<void()> on_expiry)
      : timeout_(timeout),
        on_expiry_(std::move(on_expiry)),
        thread_([this](const std::stop_token& stop) { Watch(stop); }) {}

  // For one caller at a time. `call` must not throw.
  auto Guard(const auto& call) {
    SetDeadline(Clock::now() + timeout_);
    const auto result = call();
    SetDeadline(std::nullopt);
    return result;
  }

 private:
  using Clock = std::chrono::steady_clock;

  void SetDeadline(std::optional<Clock::time_point> deadline) {
    const std::scoped_lock lock(mutex_);
    deadline_ = deadline;
  }

  // It polls, so that a guarded call need not wake it.
  void Watch(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (!stop.stop_requested()) {
      wake_.wait_for(lock, stop, std::chrono::milliseconds(250), [] { return false; });
      if (!deadline_ || Clock::now() < *deadline_) continue;
      deadline_.reset();
      lock.unlock();
      on_expiry_();
      lock.lock();
    }
  }

  std::chrono::milliseconds timeout_;
  std::function<void()> on_expiry_;
  std::mutex mutex_;
  std::condition_variable_any wake_;
  std::optional<Clock::time_point> deadline_;
  std::jthread thread_;
};

}  // namespace ptlaunch::worker

#endif  // PTLAUNCH_LIB_WORKER_WATCHDOG_H_
