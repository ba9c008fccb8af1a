#include "agent/logs/line_hold.h"

#include <utility>

#include "agent/logs/console.h"

namespace ptlaunch::agent {
namespace {

// The kernel cuts a write only if the write is at least this long, or the buffer holds this much.
// The writer may then have to wait for a processor before the rest comes.
constexpr size_t kFloodSize = 2048;
constexpr absl::Duration kHoldInFlood = absl::Seconds(1);

}  // namespace

std::string_view LineHold::Take(absl::Duration now, std::string_view data) {
  if (now - burst_began_ > kHoldInFlood) {
    burst_began_ = now;
    burst_ = 0;
  }
  burst_ += data.size();
  if (burst_ >= kFloodSize) flood_ends_ = now + kHoldInFlood;

  const size_t whole = data.rfind('\n') + 1;
  const std::string_view rest = data.substr(whole);
  std::string_view lines = data.substr(0, whole);
  if (whole > 0 && !held_.empty()) {
    held_ += lines;
    lines = Release();
  }
  // A long line that is still coming in gets more time. A row of dots does not.
  if (held_.empty() || rest.size() >= kFloodSize / 2) held_since_ = now;
  const size_t carriage_return = rest.find('\r');
  is_bar_ |= carriage_return != std::string_view::npos && carriage_return + 1 < rest.size();
  held_ += rest;
  return held_.size() > kMaxLineSize && lines.empty() ? Release() : lines;
}

std::optional<absl::Duration> LineHold::deadline() const {
  if (held_.empty()) return std::nullopt;
  return held_since_ +
         (held_since_ < flood_ends_ && !is_bar_ ? kHoldInFlood : kUnfinishedLineDelay);
}

std::string_view LineHold::Release() {
  ready_ = std::exchange(held_, {});
  is_bar_ = false;
  return ready_;
}

}  // namespace ptlaunch::agent
