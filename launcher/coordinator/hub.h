// The jobs of one coordinator, and who may reach them. Like the cores that it holds, it is pure.
#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_HUB_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_HUB_H_

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "launcher/coordinator/coordinator_core.h"
#include "launcher/coordinator/tenure.h"

namespace ptlaunch::coordinator {

struct HubConfig {
  // Random. Each job's coordinator id is derived from it.
  uint64_t id = 0;
  // The one job of an embedded coordinator. A daemon starts a job for each new job id.
  std::optional<Config> job;
  // The embedded job's token, or the one that admits clients to a coordinator daemon.
  std::string token;
  // The embedded job was started for one machine alone, so its only node is the hosting node.
  bool is_closed = false;
  // Whether any caller may ask for the embedded job's id. Without a token or TLS, that id is all
  // that a stranger lacks to join.
  bool tells_job_id = true;
  // Lets a coordinator daemon's own user act on every job.
  uint64_t owner_key = 0;
  int max_jobs = 1024;
  absl::Duration epoch;
};

class Hub {
 public:
  explicit Hub(HubConfig config);

  std::vector<Effect> Handle(absl::Duration now, const Event& event);

  // These three are for an embedded coordinator.
  //
  // Begins anew after stepping down. Streams that have sent no state yet stay open.
  void Reopen(HubConfig config);
  // Unset once the coordinator has nothing to claim.
  std::optional<v1::Claim> claim() const;
  // Another coordinator of the job, at `winner`, has prevailed over this coordinator's claim.
  std::vector<Effect> Yield(const v1::Claim& beaten, const v1::Place& winner);

 private:
  // One run of a job.
  struct Job {
    CoordinatorCore core;
    std::string token;
    // When its last node left. The job is kept for a while, so that a node which was cut off can
    // still get the verdict.
    std::optional<absl::Duration> empty_since;
    // New nodes that wait to learn whether this job is alive.
    std::set<StreamId> applicants;
  };
  struct Stream {
    std::string token;
    // Fixed by the stream's first state.
    std::optional<std::string> job_id;
    AgentId agent{};
    // Since the stream's last state, the job that it applied to has shown that it is alive.
    bool vouched_for = false;
    // The address at which the node has reached this coordinator.
    std::string dialled;
  };

  void On(const Tick&, const Event& event);
  void On(const StreamOpened& opened, const Event&);
  void On(const StateReceived& received, const Event& event);
  void On(const StreamClosed& closed, const Event& event);
  void On(const Command& command, const Event& event);

  std::vector<Effect> StepDown(const v1::Place& winner);
  void TakeClaim(const Command& command);
  bool in_office() const { return !tenure_ || tenure_->phase() == Tenure::Phase::kInOffice; }
  void Emit(std::vector<Effect> effects);

  // Newest first.
  std::vector<Job*> RunsOf(const std::string& id);
  // These return the job that should get the state, or null if they have answered the node.
  Job* Route(const StateReceived& received, Stream& stream);
  Job* RouteReturningNode(const StateReceived& received, const Stream& stream);
  Job* RouteNewNode(const StateReceived& received, Stream& stream);
  Job* StartJob(const StateReceived& received, const Stream& stream);
  bool MakeRoom();

  void Pass(Job& job, std::vector<Effect> effects);
  void AskAgain(std::set<StreamId>& streams, bool vouched_for);
  void Refuse(StreamId stream, const std::string& reason);
  void Reject(StreamId stream, const v1::Cause& cause);

  HubConfig config_;
  // Set for an embedded coordinator.
  std::optional<Tenure> tenure_;
  absl::Duration now_;
  std::optional<absl::Duration> started_;
  std::vector<Effect> effects_;
  // By job id. The runs that share an id are in the order of their arrival.
  std::multimap<std::string, Job> jobs_;
  absl::flat_hash_map<StreamId, Stream> streams_;
  // Told to wait, because the coordinator had only just started.
  std::set<StreamId> held_;
  uint64_t jobs_started_ = 0;
  absl::Duration next_complaint_ = -absl::InfiniteDuration();
};

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_HUB_H_
