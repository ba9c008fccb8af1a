#include "lib/os/task_thread.h"

#include <utility>

namespace ptlaunch {

TaskThread::~TaskThread() {
  Post(nullptr);
  thread_.join();
}

void TaskThread::Post(std::move_only_function<void()> task) {
  const std::scoped_lock lock(mutex_);
  tasks_.push_back(std::move(task));
  has_task_.notify_one();
}

void TaskThread::Run() {
  while (true) {
    std::unique_lock lock(mutex_);
    has_task_.wait(lock, [this] { return !tasks_.empty(); });
    auto task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    if (!task) return;
    task();
  }
}

}  // namespace ptlaunch
