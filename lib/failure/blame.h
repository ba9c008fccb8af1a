// Decides which of a generation's failures caused the others. When one rank vanishes, its peers
// raise errors or abort, and their reports can arrive first. So the first report is only the first
// suspect. An agent keeps a Blame for its own workers, and the coordinator keeps one for the job.
#ifndef PTLAUNCH_LIB_FAILURE_BLAME_H_
#define PTLAUNCH_LIB_FAILURE_BLAME_H_

#include <optional>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "lib/job/ids.h"
#include "proto/messages.pb.h"

namespace ptlaunch {

class Blame {
 public:
  enum class Change : uint8_t { kNone, kFirstCause, kOtherCause };

  // The best explanation so far. Unset while nothing has failed.
  const std::optional<v1::Cause>& cause() const { return cause_; }
  // The cause without its evidence, which can be too large to copy for each node.
  const v1::Cause& brief() const { return brief_; }
  // Whether the best explanation so far is a worker that was only waiting for its peers.
  bool has_only_victims() const;

  // A failure, from the node `reporter` if it came from a node.
  Change Report(const v1::Cause& cause, std::optional<AgentId> reporter = std::nullopt);
  // A reason to stop that cannot explain an earlier failure, such as a node's wish to leave.
  Change ReportIfFirst(const v1::Cause& cause, std::optional<AgentId> reporter = std::nullopt);
  // A node was lost. `had_ended` if it had no worker left, or had said that it was leaving.
  Change ReportLoss(const v1::Cause& cause, AgentId node, bool had_ended);
  // Members did not report back to a new coordinator.
  Change ReportAbsence(const v1::Cause& cause);

  // The node has just been heard from.
  void NoteAlive(AgentId node);
  // A worker's failure, now that its output has been read to the end.
  void NoteEvidence(const v1::Cause& failure);
  // What a survey found after a failure that looked like a victim's.
  void NoteDiagnosis(v1::Diagnosis diagnosis) { diagnosis_ = std::move(diagnosis); }
  // A member is leaving, for this reason.
  void NoteLeaving(const v1::Cause& reason);

  // Once all workers have ended, moves the blame off a victim. There must be a cause().
  const v1::Cause& Conclude();

 private:
  void SetCause(const v1::Cause& cause);

  std::optional<v1::Cause> cause_;
  v1::Cause brief_;
  std::optional<AgentId> reporter_;
  absl::flat_hash_set<AgentId> alive_after_failure_;
  // The first failure that does not look like the result of another.
  std::optional<v1::Cause> independent_;
  std::optional<v1::Cause> signalled_node_;
  std::optional<v1::Diagnosis> diagnosis_;
};

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_FAILURE_BLAME_H_
