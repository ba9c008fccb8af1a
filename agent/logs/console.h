// Merges several workers' output into one destination without mixing their lines.
#ifndef PTLAUNCH_AGENT_LOGS_CONSOLE_H_
#define PTLAUNCH_AGENT_LOGS_CONSOLE_H_

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"

namespace ptlaunch::agent {

// A line that grows past this is broken, to bound memory.
inline constexpr size_t kMaxLineSize = 16 << 20;
// Python's print() writes a line and its newline apart. A line that stays unfinished for this long
// is taken to be a prompt or a progress bar.
inline constexpr absl::Duration kUnfinishedLineDelay = absl::Milliseconds(40);

// In a file or a pipe only whole lines appear, and a carriage return ends one, as under torchrun.
//
// On a terminal one unfinished line, such as a progress bar or a prompt, may be "live" at the
// bottom. It is erased when other lines come, and drawn again below them.
class Console {
 public:
  // One worker's stream.
  class Source {
   public:
    explicit Source(std::string prefix) : prefix_(std::move(prefix)) {}
    bool has_unfinished_line() const { return !line_.empty(); }
    const std::string& prefix() const { return prefix_; }
    void set_prefix(std::string prefix) { prefix_ = std::move(prefix); }

   private:
    friend Console;
    std::string prefix_;
    std::string line_;
    bool after_return_ = false;
  };

  struct Options {
    bool terminal = false;
    // If any are given, only lines that hold one of them are written. Not for a terminal.
    std::vector<std::string> filters;
  };

  Console(Options options, std::function<void(std::string_view)> sink);

  void Write(Source& source, std::string_view data);
  // For a line that has stayed unfinished for a moment. A terminal shows it; a file or a pipe shows
  // only a debugger's prompt.
  void ShowUnfinished(Source& source);
  // Ends the source's last line. Call it before destroying a source.
  void End(Source& source);

  // Unprefixed output, passed on as it is.
  void WriteRaw(std::string_view data);
  // Whole lines that start at the left margin.
  void WriteMessage(std::string_view lines);

  bool terminal() const { return options_.terminal; }

 private:
  size_t CopyWholeLines(const Source& source, std::string_view data);
  void Append(Source& source, std::string_view text);
  void EndLine(Source& source);
  void Draw(Source& source);
  void ClearLiveLine();
  void StartLine();
  void Flush();

  Options options_;
  std::function<void(std::string_view)> sink_;
  std::string out_;
  Source* live_ = nullptr;
  Source* displaced_ = nullptr;
  // The live line began as a prompt. The user's typing follows it, so it cannot be erased.
  bool live_is_prompt_ = false;
  // Raw output or a prompt left the cursor inside a line.
  bool mid_line_ = false;
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_LOGS_CONSOLE_H_
