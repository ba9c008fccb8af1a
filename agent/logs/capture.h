#ifndef PTLAUNCH_AGENT_LOGS_CAPTURE_H_
#define PTLAUNCH_AGENT_LOGS_CAPTURE_H_

#include <atomic>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "agent/logs/console.h"
#include "agent/logs/line_hold.h"
#include "agent/logs/log_file.h"
#include "lib/os/event_loop.h"
#include "lib/os/fd.h"

namespace ptlaunch::agent {

// Reads one stream of one worker, passes it on, and remembers its end.
class Capture {
 public:
  // Each is set when the stream holds such output, and is cleared by another thread.
  struct Seen {
    std::atomic<bool> progress = false;
    std::atomic<bool> nccl_timeout = false;
  };

  // Each destination may be absent.
  struct Route {
    LogFile file;
    Console* console = nullptr;
    Console* filtered_file = nullptr;
    // Without a prefix, the console gets the bytes unchanged.
    std::optional<std::string> prefix;
    // Set if the prefix shows the time. It gives the prefix for output that is read now.
    std::function<std::string()> fresh_prefix;
    Seen* seen = nullptr;
    // The stream is stderr, where PyTorch writes its logs and whose end is quoted after a failure.
    bool has_errors = false;
  };

  Capture(EventLoop& loop, Fd source, Route route);

  // Gives a pseudo-terminal the size of `terminal`, less the prefix, so that progress bars fit.
  void CopyWindowSize(int terminal) const;

  // Reads what has been written so far, and returns the last few kilobytes of stderr.
  std::string Tail();
  // Call it when every writer is dead.
  void Finish();

 private:
  void Watch();
  bool IsFlooding();
  void Rest();
  // Returns how many bytes it passed on.
  size_t ReadOnce();
  void WriteUnprefixed(std::string_view data);
  void ShowUnfinished();
  void Examine(std::string_view data);

  EventLoop& loop_;
  Fd source_;
  Route route_;
  Console::Source console_line_;
  Console::Source filtered_line_;
  LineHold unprefixed_line_;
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
