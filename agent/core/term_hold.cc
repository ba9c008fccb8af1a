#include "agent/core/term_hold.h"

#include <csignal>
#include <utility>
#include <variant>

namespace ptlaunch::agent {
namespace {

constexpr absl::Duration kHold = absl::Milliseconds(500);

}  // namespace

bool TermHold::Keep(absl::Duration now, const Event& event) {
  if (const auto* signalled = std::get_if<StopSignalled>(&event))
    launcher_has_it_ |= signalled->signal == SIGTERM;
  const auto* exited = std::get_if<WorkerExited>(&event);
  if (kept_.empty()) {
    if (exited == nullptr || exited->stopped || exited->signal != SIGTERM) return false;
    due_ = now + kHold;
  } else if (exited == nullptr && !std::holds_alternative<WorkersGone>(event)) {
    return false;
  }
  kept_.push_back(event);
  return true;
}

std::vector<Event> TermHold::Release(absl::Duration now) {
  if (!launcher_has_it_ && now < due_) return {};
  for (Event& event : kept_) {
    if (auto* exited = std::get_if<WorkerExited>(&event))
      exited->stopped |= launcher_has_it_ && !exited->ok();
  }
  return std::exchange(kept_, {});
}

}  // namespace ptlaunch::agent
