// Names the nodes that would take over from an embedded coordinator, and says when they may.
//
// A node that is out of contact still acts on the last list that it has seen. Two rules keep its
// list and the present list from making two nodes take over. The list only grows at its end, and a
// lost successor stays on the list until it would have given up by itself.
#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_SUCCESSORS_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_SUCCESSORS_H_

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"
#include "launcher/coordinator/config.h"
#include "launcher/coordinator/roster.h"

namespace ptlaunch::coordinator {

class Successors {
 public:
  explicit Successors(const Config& config);

  // Returns whether the node had been lost in silence.
  bool NoteJoined(const Node& node);
  // Call it before the node is removed. A node that is not `lost` has left, and never takes over.
  void NoteGone(absl::Duration now, const Node& node, bool lost);
  // Call it after every event, once the run has begun. `may_restart` if the loss of the hosting
  // node would not end the job for good, and `may_succeed` if a successor could then carry it on.
  // Returns whether the nodes must be told.
  bool Update(absl::Duration now, const Roster& roster, bool may_restart, bool may_succeed);
  void SayGoodbye(const v1::Ticket& last, int restarts_used);

  // Unset if nobody could take over.
  std::optional<v1::Succession> For(const Node& node) const;
  // Whether a successor would take over if the hosting node left now.
  bool CanHandOver(const Roster& roster) const;
  bool said_goodbye() const { return succession_.has_goodbye(); }
  // Whether the lost nodes are enough to run the job, and may have a successor among them. New
  // nodes could then give this side its minimum too, so no generation may form. That lasts until
  // the lost nodes are back, or would have given up on a coordinator.
  bool is_outnumbered() const;
  // Whether the job may be running elsewhere. The other side does not give up if it runs, so the
  // doubt lasts until the lost nodes are back, or a generation starts here.
  bool in_doubt() const { return in_doubt_; }
  void NoteStart() { in_doubt_ = false; }
  // Whether a node has fallen silent lately, and so may be only cut off.
  bool any_silent() const { return silent_count_ > 0; }

 private:
  struct Absence {
    absl::Duration until;
    bool silent = false;
    // It was a successor, and may believe that it can take over on silence.
    bool may_lead = false;
  };

  void Forget(AgentId id);
  void FillList(const Roster& roster);

  Config config_;
  v1::Succession succession_;
  absl::flat_hash_map<AgentId, Absence> absent_;
  // The keys of `absent_`, in the order of their losses.
  std::deque<AgentId> losses_;
  int silent_count_ = 0;
  int leader_count_ = 0;
  // The nodes that the coordinator before knew of, and that have not come here yet.
  int unaccounted_ = 0;
  // The successors, or the nodes that could become successors, have changed.
  bool is_stale_ = true;
  bool all_can_follow_ = false;
  bool in_doubt_ = false;
  // The last time at which a successor could take over on silence.
  absl::Duration last_armed_ = -absl::InfiniteDuration();
};

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_SUCCESSORS_H_
