#include "lib/worker/call_thread.h"

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

namespace ptlaunch::worker {
namespace {

using namespace std::chrono_literals;
using Task = std::packaged_task<void()>;

// Waking a thread takes longer than queuing a collective does, so both sides spin before they
// sleep.
void SpinUntil(const auto& condition) {
  const Deadline end = Clock::now() + 200us;
  while (!condition() && Clock::now() < end) std::this_thread::yield();
}

}  // namespace

// Hands one task at a time to the thread.
class CallThread::Inbox {
 public:
  void Put(Task task) {
    Change([&] { task_ = std::move(task); });
  }
  void Close() {
    Change([&] { closed_ = true; });
  }

  // Empty once the inbox is closed and has no task.
  std::optional<Task> Take() {
    SpinUntil([this] { return has_news_.load(); });
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return task_ || closed_; });
    has_news_ = false;
    return std::exchange(task_, std::nullopt);
  }

 private:
  void Change(const auto& change) {
    {
      const std::scoped_lock lock(mutex_);
      change();
    }
    has_news_ = true;
    changed_.notify_one();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<bool> has_news_ = false;
  std::optional<Task> task_;
  bool closed_ = false;
};

std::future<void> CallOnNewThread(std::function<void()> call) {
  Task task(std::move(call));
  std::future<void> done = task.get_future();
  std::thread(std::move(task)).detach();
  return done;
}

CallThread::~CallThread() { Dismiss(); }

bool CallThread::Run(std::function<void()> call, const std::function<bool()>& keep_waiting) {
  if (!inbox_) {
    const auto inbox = std::make_shared<Inbox>();
    CallOnNewThread([inbox] {
      while (std::optional<Task> task = inbox->Take()) (*task)();
    });
    inbox_ = inbox;
  }
  Task task(std::move(call));
  std::future<void> done = task.get_future();
  inbox_->Put(std::move(task));
  SpinUntil([&] { return done.wait_for(0s) == std::future_status::ready; });
  while (done.wait_for(20ms) != std::future_status::ready) {
    if (keep_waiting()) continue;
    Dismiss();
    return false;
  }
  done.get();
  return true;
}

void CallThread::Dismiss() {
  if (inbox_) std::exchange(inbox_, nullptr)->Close();
}

}  // namespace ptlaunch::worker
