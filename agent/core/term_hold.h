// A scheduler sends SIGTERM to a job's processes one by one, and may reach a worker before its
// launcher. So the death of a worker by SIGTERM is held back until it is clear whose signal it was.
#ifndef PTLAUNCH_AGENT_CORE_TERM_HOLD_H_
#define PTLAUNCH_AGENT_CORE_TERM_HOLD_H_

#include <vector>

#include "absl/time/time.h"
#include "agent/core/events.h"

namespace ptlaunch::agent {

class TermHold {
 public:
  // Sees every event. Returns whether it keeps this one: such a death, or an exit that follows it.
  bool Keep(absl::Duration now, const Event& event);

  // What was kept, in order, once it is due. If the launcher got SIGTERM too, no worker is to blame
  // for dying of it, or for failing after one that did.
  std::vector<Event> Release(absl::Duration now);

 private:
  std::vector<Event> kept_;
  absl::Duration due_;
  bool launcher_has_it_ = false;
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_CORE_TERM_HOLD_H_
