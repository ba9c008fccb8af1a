// Moves one job from phase to phase. The parts of JobState make the decisions, and this class calls
// them in order and tells the nodes. It has no clock, socket, lock or random source.
#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_COORDINATOR_CORE_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_COORDINATOR_CORE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "launcher/coordinator/events.h"
#include "launcher/coordinator/job_state.h"

namespace ptlaunch::coordinator {

class CoordinatorCore {
 public:
  explicit CoordinatorCore(Config config);

  // The caller has checked tokens and IsWellFormed().
  std::vector<Effect> Handle(absl::Duration now, const Event& event);
  // Asks one node that Vouches() for a message.
  std::vector<Effect> CallRoll();
  // Ends this run, because a later run has taken the job id.
  std::vector<Effect> Supersede(absl::Duration now);
  // Answers the commands that still wait, because another coordinator has the job now.
  std::vector<Effect> Abdicate();

  const JobState& job() const { return job_; }
  const v1::Settings& settings() const { return job_.config.settings; }
  bool Has(AgentId agent) const { return job_.roster.Find(agent) != nullptr; }
  bool empty() const { return job_.roster.size() == 0; }
  bool finished() const { return job_.phase() == Phase::kFinished; }
  // Nothing is left of the job that a new node could carry on.
  bool over() const { return empty() && (finished() || !last_to_go_was_lost_); }
  // Every member has hung up and is past its lease, so the job has most likely been killed.
  bool abandoned() const;
  // Whether a message from this node shows that the job is alive, and will go on.
  bool Vouches(AgentId agent) const;
  v1::JobStatus Status() const;

 private:
  void On(const Tick&);
  void On(const StreamOpened&) {}
  void On(const StateReceived& received);
  void On(const StreamClosed& closed);
  void On(const Command& command);

  // Nodes come and go.
  Node* Admit(const StateReceived& received);
  void RefuseChallengers(Node& holder);
  void TakeReport(const v1::AgentState& state);
  void HandleLeaving(Node& node);
  Reply Drain(CallId call, const v1::ControlRequest& request);
  void DismissSickNodes(Node* reporter);
  void Expire(Node& node);
  void Release(Node& node);
  void Remove(Node& node, bool lost = false);

  // The job changes phase.
  void Advance();
  void EndIfShortOfNodes();
  void Form();
  void Start();
  void LearnFrom(Node& node, const v1::AgentState& state, const v1::Ticket& newest);
  void BeginRecovery(const v1::Ticket& newest);
  void StopOn(Blame::Change change);
  void AdvanceSurvey();
  void StartSurvey(Concern concern);
  void FinishSurvey();
  void Settle();
  void HandOver();
  void RecordEnd(const std::optional<v1::Cause>& cause, bool charged);
  void Disband();
  void Finish(const std::optional<v1::Cause>& cause, bool dismiss_new_nodes = false);

  void Tell(const Node& node);
  void TellAll();
  void Reject(StreamId stream, const v1::Cause& cause);
  void Log(std::string text) { effects_.emplace_back(Say{std::move(text), /*log_only=*/true}); }

  Blame& blame() { return job_.generation->blame(); }
  absl::Duration now() const { return clock_.now(); }
  int64_t UnixMillis() const {
    return absl::ToInt64Milliseconds(clock_.monotonic() + job_.config.epoch);
  }

  JobState job_;
  AwakeClock clock_;
  std::vector<Effect> effects_;
  uint64_t surveys_ = 0;
  int64_t ledger_told_ = 0;
  bool last_to_go_was_lost_ = false;
  std::optional<absl::Duration> short_since_;
};

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_COORDINATOR_CORE_H_
