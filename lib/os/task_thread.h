#ifndef PTLAUNCH_LIB_OS_TASK_THREAD_H_
#define PTLAUNCH_LIB_OS_TASK_THREAD_H_

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace ptlaunch {

// Runs blocking tasks in order. The thread is started in advance, because the workers may later use
// up the limit on processes. Unlike an EventLoop, it needs no descriptor.
class TaskThread {
 public:
  // Throws std::system_error if it cannot get its thread.
  TaskThread() : thread_([this] { Run(); }) {}
  // Waits for the tasks that have been posted.
  ~TaskThread();

  void Post(std::move_only_function<void()> task);

 private:
  void Run();

  std::mutex mutex_;
  std::condition_variable has_task_;
  // An empty task ends the thread.
  std::deque<std::move_only_function<void()>> tasks_;
  std::thread thread_;
};

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_OS_TASK_THREAD_H_
