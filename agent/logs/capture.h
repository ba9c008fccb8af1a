#ifndef PTLAUNCH_AGENT_LOGS_CAPTURE_H_
#define PTLAUNCH_AGENT_LOGS_CAPTURE_H_

#include <atomic>
#include <optional>
#include <string>

#include "agent/logs/console.h"
#include "agent/logs/log_file.h"
#include "lib/os/event_loop.h"
#include "lib/os/fd.h"

namespace ptlaunch::agent {

// Reads one stream of one worker, passes it on, and remembers its end.
class Capture {
 public:
  // Each destination may be absent.
  struct Route {
    LogFile file;
    Console* console = nullptr;
    Console* filtered_file = nullptr;
    // Without one, the console gets the bytes as they come.
    std::optional<std::string> prefix;
    // Set whenever there is output.
    std::atomic<bool>* progress = nullptr;
  };

  Capture(EventLoop& loop, Fd source, Route route);

  // Gives a pseudo-terminal the size of `terminal`, less the prefix, so that progress bars fit.
  void CopyWindowSize(int terminal) const;

  // Reads what is left, and returns the last few kilobytes of the stream.
  std::string Finish();

 private:
  void Watch();
  bool IsFlooding();
  void Rest();
  // Returns how many bytes it passed on.
  size_t ReadOnce();

  EventLoop& loop_;
  Fd source_;
  Route route_;
  Console::Source console_line_;
  Console::Source filtered_line_;
  std::string tail_;
  bool show_scheduled_ = false;
  Timer show_unfinished_;
  absl::Duration last_read_;
  int64_t reads_in_a_row_ = 0;
  bool enlarged_ = false;
  Timer rest_;
  std::optional<ReadWatch> watch_;
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_LOGS_CAPTURE_H_
