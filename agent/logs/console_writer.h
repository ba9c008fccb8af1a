#ifndef PTLAUNCH_AGENT_LOGS_CONSOLE_WRITER_H_
#define PTLAUNCH_AGENT_LOGS_CONSOLE_WRITER_H_

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <thread>

namespace ptlaunch::agent {

// Writes to the launcher's stdout or stderr from a thread of its own, through a bounded backlog.
// After an error it discards, because a closed pipe or a full disk must not end the job.
class ConsoleWriter {
 public:
  // What the control loop wants to know about the reader.
  struct Pulse {
    // A Write() is waiting for the reader, so workers may be waiting too.
    bool holds_up_workers = false;
    // Since the start.
    int64_t bytes_taken = 0;
    bool has_unwritten = false;

    // For both streams together.
    void operator+=(const Pulse& other) {
      holds_up_workers |= other.holds_up_workers;
      bytes_taken += other.bytes_taken;
      has_unwritten |= other.has_unwritten;
    }
  };

  // `on_error` is called on the writer's thread, with the errno of the first write that fails. It
  // may be empty.
  ConsoleWriter(int fd, std::function<void(int)> on_error);
  ~ConsoleWriter();

  // For the workers' output. Blocks while the backlog is full, which slows the workers to the
  // reader's pace.
  void Write(std::string_view data);
  // For the launcher's own messages, which are few. They never wait, and are never left out.
  void WriteNow(std::string_view data);

  // While workers stop, a reader must not keep them from saving their state, nor their last lines
  // from the log files and the report. So the backlog may then grow far larger, and past that size
  // Write() leaves output out.
  void SetStopping(bool stopping);
  // Tells of the output that has been left out since the last call, if any.
  std::optional<std::string> TakeWarning();

  Pulse pulse() const;
  // Blocks until everything has been written.
  void Drain();

 private:
  void Append(std::string_view data);
  void Run();
  void WriteInPieces(std::string_view data, size_t piece_size);

  int fd_;
  std::function<void(int)> on_error_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::string backlog_;
  // The backlog, and the rest of what the thread is writing.
  size_t unwritten_ = 0;
  size_t left_out_ = 0;
  bool is_leaving_out_ = false;
  bool is_mid_line_ = false;
  Pulse pulse_;
  bool stopping_ = false;
  bool closing_ = false;
  std::thread thread_;
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_LOGS_CONSOLE_WRITER_H_
