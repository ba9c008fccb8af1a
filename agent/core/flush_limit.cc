#include "agent/core/flush_limit.h"

#include <algorithm>
#include <utility>

namespace ptlaunch::agent {

void FlushLimit::Begin(absl::Duration now, const std::optional<v1::Cause>& cause) {
  began_ = true;
  last_read_ = now;
  if (cause && !is_interactive_) longest_pause_ = patience_;
  const auto kind = cause ? cause->kind() : v1::Cause::KIND_UNSPECIFIED;
  const bool was_asked = kind == v1::Cause::STOP_REQUESTED || kind == v1::Cause::NODE_DRAINED ||
                         kind == v1::Cause::NODE_SIGNALLED;
  Shorten(now, was_asked ? patience_ : absl::InfiniteDuration());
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
