// What outlasts a generation: the run's id, its generation numbers, and its history.
#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_RUN_RECORD_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_RUN_RECORD_H_

#include <cstdint>
#include <optional>

#include "launcher/coordinator/announcement.h"
#include "launcher/coordinator/runs.h"
#include "lib/job/history.h"
#include "proto/messages.pb.h"

namespace ptlaunch::coordinator {

class RunRecord {
 public:
  explicit RunRecord(uint64_t coordinator_id) : coordinator_id_(coordinator_id) {}

  // The last generation whose workers were started, by this coordinator or an earlier one. The run
  // has begun once there is such a generation.
  const std::optional<v1::Ticket>& last_started() const { return last_started_; }
  // The number of the last generation that was formed or inherited, even if it never started.
  int64_t generation() const { return last_formed_.generation(); }
  // Whether the run has begun, and its newest generation is this coordinator's own. From then on,
  // no node can tell this coordinator of a generation that it should take over.
  bool is_own() const { return last_started_ && last_formed_.coordinator_id() == coordinator_id_; }
  // Unset if the node has never been part of a run, or if this run has not begun.
  std::optional<RunOrder> OrderOf(const v1::AgentState& state) const;
  const History& history() const { return history_; }
  // The run's totals at a time when no generation has workers.
  v1::Timesheet TimesheetAt(int64_t unix_millis) const;

  // The wait for the first generation counts from the first call.
  void NoteTime(int64_t unix_millis) { began_ms_ = began_ms_.value_or(unix_millis); }
  // Keeps later generation numbers above all that the node has seen.
  void NoteNumbers(const v1::AgentState& state);
  // The fields of the next generation's tickets that do not depend on its members.
  v1::Ticket NextTicket(int64_t unix_millis, int restarts_used) const;

  void Formed(const v1::Ticket& shared);
  void Started();
  void Inherit(const v1::Ticket& shared);
  void Ended(v1::Generation entry);

  // The job goes on after the generation that has just Ended(), and the nodes should say why.
  void AnnounceRestart();
  // Null unless the node has yet to move on from that generation.
  rpc::SharedPart RestartNewsFor(const v1::AgentState& state) const;

 private:
  uint64_t coordinator_id_;
  std::optional<int64_t> began_ms_;
  // The run began under another coordinator.
  bool inherited_ = false;
  int64_t next_generation_ = 1;
  v1::Ticket last_formed_;
  std::optional<v1::Ticket> last_started_;
  History history_;
  int64_t restarted_generation_ = 0;
  std::optional<Announcement> restart_news_;
};

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_RUN_RECORD_H_
