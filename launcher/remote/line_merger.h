#ifndef PTLAUNCH_LAUNCHER_REMOTE_LINE_MERGER_H_
#define PTLAUNCH_LAUNCHER_REMOTE_LINE_MERGER_H_

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <thread>

#include "agent/logs/console_writers.h"
#include "lib/os/event_loop.h"
#include "lib/os/fd.h"

namespace ptlaunch::remote {

// Copies pipes to the console in whole lines, on a thread of its own, so that a slow reader cannot
// hold up signals.
class LineMerger {
 public:
  // Gets what follows the marker on a line, on the merger's thread.
  using Handler = std::function<void(std::string)>;

  explicit LineMerger(std::string marker);
  ~LineMerger();

  void Add(Fd source, int destination, Handler on_marker);
  void Say(std::string text);
  // Copies what the pipes hold by now, and calls `done` on the merger's thread.
  void Drain(Task done);
  // The same, but `done` also waits until the reader has taken everything.
  void Flush(Task done);
  // These two take effect at once; see ConsoleWriter.
  void SetStopping(bool stopping) { writers_.SetStopping(stopping); }
  agent::ConsoleWriter::Pulse PulseOfReader() const { return writers_.pulse(); }

 private:
  struct Source {
    Fd pipe;
    int destination = 0;
    Handler on_marker;
    std::string unfinished;
    std::unique_ptr<ReadWatch> watch;
  };

  bool ReadOnce(Source& source);
  void Print(const std::string& text);

  std::string marker_;
  agent::ConsoleWriters writers_{nullptr};
  EventLoop loop_;
  std::map<int, Source> sources_;
  std::thread thread_;
};

}  // namespace ptlaunch::remote

#endif  // PTLAUNCH_LAUNCHER_REMOTE_LINE_MERGER_H_
