#ifndef PTLAUNCH_AGENT_LOGS_CONSOLE_WRITERS_H_
#define PTLAUNCH_AGENT_LOGS_CONSOLE_WRITERS_H_

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "agent/logs/console_writer.h"

namespace ptlaunch::agent {

// The writers of the launcher's stdout and stderr. If both streams lead to the same place, they
// share one writer, so that their lines stay in order.
class ConsoleWriters {
 public:
  // `on_stdout_error` is ConsoleWriter's `on_error`. It is not called for a shared writer.
  explicit ConsoleWriters(std::function<void(int)> on_stdout_error);

  // `fd` is STDOUT_FILENO or STDERR_FILENO.
  ConsoleWriter& For(int fd);
  bool are_shared() const { return !out_; }

  // These do for both streams what ConsoleWriter's methods do for one stream.
  void SetStopping(bool stopping);
  std::vector<std::string> TakeWarnings();
  ConsoleWriter::Pulse pulse() const;
  void Drain();

 private:
  ConsoleWriter err_;
  std::optional<ConsoleWriter> out_;
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_LOGS_CONSOLE_WRITERS_H_
