#ifndef PTLAUNCH_AGENT_LOGS_CONSOLE_WRITER_H_
#define PTLAUNCH_AGENT_LOGS_CONSOLE_WRITER_H_

#include <condition_variable>
#include <cstddef>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>

namespace ptlaunch::agent {

// Writes to the launcher's stdout or stderr from a thread of its own, through a bounded backlog.
// After an error it discards: a closed pipe does not end the job.
class ConsoleWriter {
 public:
  explicit ConsoleWriter(int fd);
  ~ConsoleWriter();

  // Blocks while the backlog is full, which slows the workers to the reader's pace.
  void Write(std::string_view data);

  // While workers stop, the backlog may grow far larger. Otherwise a stalled reader would keep them
  // from saving their state, and their last lines from reaching the log files and the report.
  void SetStopping(bool stopping);

  // Blocks until everything has been written.
  void Drain();

 private:
  void Run();

  int fd_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::string backlog_;
  bool writing_ = false;
  bool stopping_ = false;
  bool closing_ = false;
  std::thread thread_;
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_LOGS_CONSOLE_WRITER_H_
