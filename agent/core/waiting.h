// One wait of an agent for a generation to start: its time limit, and the notices about it.
#ifndef PTLAUNCH_AGENT_CORE_WAITING_H_
#define PTLAUNCH_AGENT_CORE_WAITING_H_

#include <optional>
#include <string>

#include "absl/time/time.h"
#include "agent/core/config.h"
#include "agent/core/coordinator_link.h"
#include "agent/core/events.h"

namespace ptlaunch::agent {

class Waiting {
 public:
  Waiting(absl::Duration now, const Config& config);

  // The coordinator has said what the job waits for.
  std::optional<Say> Take(absl::Duration now, const v1::Directive::Wait& wait, const Config& config,
                          const CoordinatorLink& link);
  // What the coordinator said no longer holds.
  void LinkClosed(absl::Duration now, const Config& config);

  // A spare waits for as long as the job runs.
  bool unlimited() const { return reason_.unlimited(); }
  std::optional<v1::Cause> TimedOut(absl::Duration now, const Config& config,
                                    const CoordinatorLink& link) const;
  // A notice or the time limit is near, so the agent should ask who is missing now.
  bool NeedsFreshReason(absl::Duration now, const Config& config) const;
  std::optional<Say> NoticeIfDue(absl::Duration now, const Config& config,
                                 const CoordinatorLink& link);

 private:
  std::string Subject(const Config& config, const CoordinatorLink& link) const;
  std::string Detail(const CoordinatorLink& link) const;

  absl::Duration since_;
  absl::Duration next_notice_;  // Counted from since_.
  v1::Directive::Wait reason_;
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_CORE_WAITING_H_
