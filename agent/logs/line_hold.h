#ifndef PTLAUNCH_AGENT_LOGS_LINE_HOLD_H_
#define PTLAUNCH_AGENT_LOGS_LINE_HOLD_H_

#include <optional>
#include <string>
#include <string_view>

#include "absl/time/time.h"

namespace ptlaunch::agent {

// Keeps one worker's unprefixed lines whole.
//
// A read can end in the middle of what the worker wrote, and another worker's output would then
// land inside that line. So the bytes after the last newline are held back. But those bytes may
// also be a prompt or a progress bar, which no newline will follow. So they are held for a limited
// time.
class LineHold {
 public:
  // Returns what may be written now. The result is valid until the next call.
  std::string_view Take(absl::Duration now, std::string_view data);
  // When to give up on the rest of the line. Unset if nothing is held.
  std::optional<absl::Duration> deadline() const;
  std::string_view Release();

 private:
  std::string held_;
  std::string ready_;
  absl::Duration held_since_;
  // The bytes that came since `burst_began_`.
  size_t burst_ = 0;
  absl::Duration burst_began_ = -absl::InfiniteDuration();
  absl::Duration flood_ends_ = -absl::InfiniteDuration();
  bool is_bar_ = false;
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_LOGS_LINE_HOLD_H_
