#ifndef PTLAUNCH_LIB_JOB_HISTORY_H_
#define PTLAUNCH_LIB_JOB_HISTORY_H_

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "proto/messages.pb.h"

namespace ptlaunch {

// A job's latest generations, in order.
class History {
 public:
  static constexpr size_t kLength = 100;

  // Replaces any entry for the same generation, unless that entry tells better how it has ended.
  void Record(v1::Generation entry) {
    auto place =
        std::ranges::lower_bound(entries_, entry.generation(), {}, &v1::Generation::generation);
    if (place == entries_.end() || place->generation() != entry.generation())
      place = entries_.emplace(place);
    if (!TellsEndBetter(*place, entry)) *place = std::move(entry);
    if (entries_.size() > kLength) entries_.erase(entries_.begin());
  }

  const std::vector<v1::Generation>& entries() const { return entries_; }

 private:
  static bool TellsEndBetter(const v1::Generation& known, const v1::Generation& later) {
    if (known.ended_ms() == 0 || known.started_ms() != later.started_ms()) return false;
    // A successor passes on the entries that its own node was sent, and those are abridged if that
    // node writes no report.
    if (later.ended_ms() == 0 || later.ended_ms() == known.ended_ms()) return true;
    // If a coordinator is lost between two generations, the next coordinator ends the earlier
    // generation once more, and gives the loss as the cause.
    return later.cause().kind() == v1::Cause::NODE_LOST &&
           known.cause().kind() != v1::Cause::NODE_LOST;
  }

  std::vector<v1::Generation> entries_;
};

// How a node's part in a job ended.
struct Ending {
  std::optional<v1::Cause> cause;  // Unset on success.
  std::string message;
  std::vector<v1::Generation> history;
  v1::Ledger ledger;
  // Unset under a coordinator of the first release, and where the agent has died.
  std::optional<v1::Timesheet> timesheet;
  // The job may go on without this node, so the cause is the node's own and not the job's.
  bool may_go_on = false;
  // The node was a member, and in contact with the coordinator, when a signal made it leave. So its
  // news is fresher than that of any node that has left before it.
  bool is_fresh = false;
};

// A coordinator of the first release gives only the time of the generation's end.
inline int64_t FailureTime(const v1::Generation& ended) {
  return ended.stopped_ms() != 0 ? ended.stopped_ms() : ended.ended_ms();
}

inline v1::Generation StartOf(const v1::Ticket& ticket) {
  v1::Generation entry;
  entry.set_generation(ticket.generation());
  entry.set_node_count(ticket.node_count());
  entry.set_world_size(ticket.world_size());
  entry.set_started_ms(ticket.started_ms());
  entry.set_restarts_used(ticket.restarts_used());
  if (ticket.has_timesheet()) *entry.mutable_timesheet() = ticket.timesheet();
  return entry;
}

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_JOB_HISTORY_H_
