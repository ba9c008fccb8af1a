#include "agent/core/flush_limit.h"

#include <algorithm>
#include <utility>

namespace ptlaunch::agent {

FlushLimit::Outcome FlushLimit::OutcomeOf(const std::optional<v1::Cause>& cause) {
  if (!cause) return Outcome::kSuccess;
  const v1::Cause::Kind kind = cause->kind();
  const bool was_asked = kind == v1::Cause::STOP_REQUESTED || kind == v1::Cause::NODE_DRAINED ||
                         kind == v1::Cause::NODE_SIGNALLED;
  return was_asked ? Outcome::kStop : Outcome::kFailure;
}

void FlushLimit::Begin(absl::Duration now, Outcome outcome) {
  began_ = true;
  last_read_ = now;
  if (outcome == Outcome::kFailure && !is_interactive_) longest_pause_ = patience_;
  Shorten(now, outcome == Outcome::kStop ? patience_ : absl::InfiniteDuration());
}

void FlushLimit::Shorten(absl::Duration now, absl::Duration longest) {
  longest_ = std::min(longest_, longest);
  if (began_) deadline_ = std::min(deadline_, now + longest_);
}

bool FlushLimit::IsOver(absl::Duration now, std::optional<int64_t> bytes_taken) {
  if (std::exchange(bytes_taken_, bytes_taken) != bytes_taken || !bytes_taken) last_read_ = now;
  return now >= deadline_ || now - last_read_ >= longest_pause_;
}

}  // namespace ptlaunch::agent
