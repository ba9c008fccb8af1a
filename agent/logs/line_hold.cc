#include "agent/logs/line_hold.h"

#include <utility>

#include "agent/logs/console.h"

namespace ptlaunch::agent {
namespace {

// A read ends inside a write only after this many bytes have come in a short time. The writer may
// then have to wait for a processor before the rest of its line comes.
constexpr size_t kFloodSize = 2048;
constexpr absl::Duration kHoldInFlood = absl::Seconds(1);

bool LooksLikePrompt(std::string_view text) {
  return text.size() >= 2 && text.ends_with(' ') &&
         std::string_view(":?>)]").contains(text[text.size() - 2]);
}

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
  // While a long line comes in large pieces, its time starts again. Small pieces, such as the dots
  // of a progress display, must be shown on time.
  if (held_.empty() || rest.size() >= kFloodSize / 2) held_since_ = now;
  // After other lines, a final carriage return is more likely the first half of a line's end.
  is_bar_ |= (whole > 0 ? rest.substr(0, rest.size() - 1) : rest).contains('\r');
  held_ += rest;
  return held_.size() > kMaxLineSize && lines.empty() ? Release() : lines;
}

std::optional<absl::Duration> LineHold::deadline() const {
  if (held_.empty()) return std::nullopt;
  const bool may_be_cut = held_since_ < flood_ends_ && !is_bar_ && !LooksLikePrompt(held_);
  return held_since_ + (may_be_cut ? kHoldInFlood : kUnfinishedLineDelay);
}

std::string_view LineHold::Release() {
  ready_ = std::exchange(held_, {});
  is_bar_ = false;
  return ready_;
}

}  // namespace ptlaunch::agent
