// Merges what the members of one generation report about their steps. Its size does not depend on
// the job's.
#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_TIMEKEEPER_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_TIMEKEEPER_H_

#include <cstdint>
#include <optional>

#include "lib/job/timesheet.h"
#include "proto/messages.pb.h"

namespace ptlaunch::coordinator {

class Timekeeper {
 public:
  void TakeReport(int64_t unix_millis, const v1::AgentState& state);
  // The generation's first failure, or an order to stop, has become known.
  void NoteStop(int64_t unix_millis) { stopped_ms_ = unix_millis; }

  int64_t stopped_ms() const { return stopped_ms_; }
  Sighting SightingAt(int64_t unix_millis) const;

 private:
  // The member with the lowest ranks among those whose steps have the best kind of number. Scripts
  // often save on rank 0 alone, and to the other members that pause looks like a slow step.
  struct Leader {
    int base_rank = 0;
    v1::StepSpan steps;
    int64_t heard_ms = 0;
  };

  bool has_witness_ = false;
  int64_t stopped_ms_ = 0;
  std::optional<Leader> leader_;
  // The leader may be lost with news that it has not sent, so every member can raise these.
  int64_t last_step_ = 0;
  int64_t last_step_ms_ = 0;
  int64_t saving_ms_ = 0;
};

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_TIMEKEEPER_H_
