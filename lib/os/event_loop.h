// Asio's event loop behind a small header, so that few files pay for compiling Asio.
#ifndef PTLAUNCH_LIB_OS_EVENT_LOOP_H_
#define PTLAUNCH_LIB_OS_EVENT_LOOP_H_

#include <functional>
#include <memory>

#include "absl/time/time.h"

namespace asio {
class io_context;  // NOLINT(readability-identifier-naming)
}  // namespace asio

namespace ptlaunch {

using Task = std::move_only_function<void()>;

class EventLoop {
 public:
  // Throws std::system_error if it cannot get its descriptors.
  EventLoop();
  ~EventLoop();

  // Runs tasks on the calling thread until Stop().
  void Run();

  // These two may be called from any thread. Tasks run in the order in which they were posted.
  void Post(Task task);
  void Stop();

  asio::io_context& context() { return *context_; }

 private:
  std::unique_ptr<asio::io_context> context_;
};

// Timers and watches belong to their loop's thread. Once one is destroyed, which its own task may
// do, that task does not run again.
class Timer {
 public:
  Timer(EventLoop& loop, Task task);
  ~Timer();

  // Runs the task once after `delay`, in place of any run already scheduled.
  void Start(absl::Duration delay);
  void Cancel();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

// Runs a task whenever `fd` is readable. The descriptor must outlive the watch.
class ReadWatch {
 public:
  ReadWatch(EventLoop& loop, int fd, Task task);
  ~ReadWatch();

 private:
  struct State;
  static void Arm(const std::shared_ptr<State>& state);
  std::shared_ptr<State> state_;
};

// Time since an arbitrary moment. Setting the date does not move it.
absl::Duration MonotonicNow();
// That moment, as a time since the Unix epoch.
absl::Duration MonotonicEpoch();

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_OS_EVENT_LOOP_H_
