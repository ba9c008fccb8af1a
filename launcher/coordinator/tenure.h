// Whether an embedded coordinator may act for its job.
//
//   candidate -> in office -> stepped down
//             -> stepped down
//
// A successor that has lost the coordinator cannot tell whether it is the only node that has. If it
// acted at once, a single node that is cut off would announce restarts and failures of a healthy
// job. So a successor is a candidate, and changes nothing, until the job's minimum of nodes has
// come to it from the old coordinator. A node that reclaims the job at the endpoint is in office at
// once: it has proof of the loss, and the job's minimum must come from new nodes.
#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_TENURE_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_TENURE_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "absl/time/time.h"
#include "launcher/coordinator/events.h"
#include "launcher/coordinator/job_state.h"

namespace ptlaunch::coordinator {

// The term comes late. Otherwise a successor that had been cut off alone would depose the
// coordinator of a healthy job when the network heals.
inline auto StrengthOf(const v1::Claim& claim) {
  return std::tuple(claim.generation(), claim.is_running(), claim.in_office(), claim.term(),
                    claim.coordinator_id());
}

class Tenure {
 public:
  enum class Phase : uint8_t { kCandidate, kInOffice, kSteppedDown };

  explicit Tenure(const Config& config);

  Phase phase() const { return phase_; }
  v1::Claim ClaimFor(const JobState& job) const;

  // Answers a node in place of the job. Call it in any phase but kInOffice.
  std::vector<Effect> Answer(absl::Duration now, const StateReceived& received);
  void NoteClosed(StreamId stream) { supporters_.erase(stream); }
  // Turns the nodes away once a candidate has waited for as long as they would have.
  std::vector<Effect> Expire(absl::Duration now);

  enum class Contest : uint8_t { kWon, kLost, kUnrelated };
  // How this coordinator fares against another coordinator's claim.
  Contest Compare(const JobState& job, const v1::Claim& theirs) const;
  // From now on, every node is sent to `winner`.
  void StepDown(const v1::Place& winner);
  // `dialled` is the address at which the node has reached this coordinator.
  Send Redirect(StreamId stream, const std::string& dialled) const;

 private:
  Config config_;
  Phase phase_;
  std::optional<absl::Duration> began_;
  std::map<StreamId, AgentId> supporters_;
  v1::Place winner_;
};

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_TENURE_H_
