// The coordinator's decisions for one job. It has no clock, socket, lock or random source.
//
//   forming -> opening the store -> running -> stopping -> forming again, or finished
#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_COORDINATOR_CORE_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_COORDINATOR_CORE_H_

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "launcher/coordinator/announcement.h"
#include "launcher/coordinator/events.h"
#include "launcher/coordinator/exchanges.h"
#include "launcher/coordinator/roster.h"
#include "launcher/coordinator/runs.h"
#include "launcher/coordinator/selection.h"
#include "lib/job/diagnosis.h"
#include "lib/job/history.h"

namespace ptlaunch::coordinator {

struct Config {
  uint64_t coordinator_id = 0;
  // The agent in whose process the coordinator runs. It is a member of every generation. A
  // standalone coordinator has none.
  AgentId host = 0;
  v1::Settings settings;
  Timeouts timeouts;
  // Added to the monotonic time, it gives the time since the Unix epoch.
  absl::Duration epoch;
};

class CoordinatorCore {
 public:
  explicit CoordinatorCore(Config config);

  // The caller has checked tokens and IsWellFormed().
  std::vector<Effect> Handle(absl::Duration now, const Event& event);

  uint64_t id() const { return config_.coordinator_id; }
  const v1::Settings& settings() const { return config_.settings; }
  bool Has(AgentId agent) const { return roster_.nodes().contains(agent); }
  bool empty() const { return roster_.nodes().empty(); }
  // Nothing is left of the job that a new node could carry on.
  bool over() const { return empty() && (phase_ == Phase::kFinished || !last_to_go_was_lost_); }
  v1::JobStatus Status() const;
  bool finished() const { return phase_ == Phase::kFinished; }
  bool has_run() const { return latest_.has_value(); }
  // Unset if the node or this coordinator knows no run.
  std::optional<RunOrder> OrderOf(const v1::AgentState& state) const;
  // Every member has hung up and is past its lease.
  bool abandoned() const;
  // Whether a message from this node shows that the job is alive.
  bool Vouches(AgentId agent) const;
  // Asks one such node for a message.
  std::vector<Effect> CallRoll();
  // Another run has taken the job id.
  std::vector<Effect> Supersede(absl::Duration now);

 private:
  enum class Phase : uint8_t { kForming, kOpeningStore, kRunning, kStopping, kFinished };

  // core_membership.cc: joining and leaving.
  void On(const StreamOpened&) {}
  void On(const StateReceived& received);
  void On(const StreamClosed& closed);
  Node* Admit(const StateReceived& received);
  void Reject(StreamId stream, const v1::Cause& cause);
  void Refuse(StreamId stream, const v1::Node& newcomer, const std::string& reason);
  void AnswerChallengers(Node& holder);
  void HandleLeaving(Node& node);
  void Expire(Node& node);
  bool IsNeeded(const Node& node) const;
  void Release(Node& node);
  void ReleaseIfAllHaveVerdict();
  void Remove(Node& node);

  // core_succession.cc: taking over from a coordinator that died.
  void Adopt(Node& node);
  void BeginRecovery(const v1::Ticket& newest);
  void DismissNodesOfNoRun();
  void GiveUpOnVacancies();

  // coordinator_core.cc: the life of a generation.
  void On(const Tick&);
  void Advance();
  bool ShouldForm();
  bool ShouldGrow();
  bool LastCallIsOver();
  topology::Result<Selection> Select();
  void Grow();
  void Form();
  void Enter(const v1::Ticket& shared);
  void Start();
  void TakeReport(Node& member);
  void Fail(const v1::Cause& cause, AgentId reporter);
  void MarkSwept(Node& member);
  void Settle();
  void RecordEnd(const v1::Cause* cause, bool charged);
  void Disband();
  void Finish(std::optional<v1::Cause> cause);

  // core_directives.cc. What a node is told depends on the state alone, so telling it again is
  // right.
  rpc::SplitDirective DirectiveFor(const Node& node) const;
  v1::Directive::Wait WhatFormingWaitsFor() const;
  void Tell(Node& node);
  void TellAll();

  // core_control.cc: hangs, and users' commands.
  void On(const Command& command);
  void Drain(StreamId call, const std::string& name);
  bool LooksHung() const;
  void StartSurvey();
  void FinishSurvey();

  bool InGeneration() const { return phase_ == Phase::kRunning || phase_ == Phase::kStopping; }
  bool HasBudget() const { return restarts_used_ < config_.settings.max_restarts(); }
  bool HasFormed() const { return latest_ && shared_.coordinator_id() == config_.coordinator_id; }
  bool standalone() const { return config_.host == 0; }
  int64_t generation() const { return shared_.generation(); }
  int member_count() const { return shared_.node_count(); }
  int64_t UnixMillis() const {
    return absl::ToInt64Milliseconds(clock_.monotonic() + config_.epoch);
  }

  Config config_;
  AwakeClock clock_;
  std::vector<Effect> effects_;
  Roster roster_;
  Phase phase_ = Phase::kForming;
  std::optional<absl::Duration> last_call_;
  // The roster's version when the layout last fitted no new generation, and why not.
  uint64_t misfit_version_ = 0;
  std::string misfit_;
  // Past their lease, and kept only because losing them would end the job.
  std::set<AgentId> overdue_;
  bool last_to_go_was_lost_ = false;
  int verdict_count_ = 0;

  int64_t next_generation_ = 1;
  int restarts_used_ = 0;
  bool worker_store_;
  // The last generation that started, under this coordinator or an earlier one.
  std::optional<v1::Ticket> latest_;
  bool inherited_ = false;
  bool recovering_ = false;
  bool gave_up_ = false;
  std::optional<int> store_port_;
  bool stop_requested_ = false;
  absl::Duration backoff_;
  std::optional<absl::Duration> backoff_until_;
  History history_;
  int64_t ended_generation_ = 0;
  std::optional<Announcement> ended_;
  std::optional<Announcement> verdict_news_;
  std::vector<bool> exited_;
  v1::Directive::OpenStore open_store_;
  v1::Verdict verdict_;

  // About the generation that is under way, or the last one.
  v1::Ticket shared_;
  absl::Duration started_;
  int swept_count_ = 0;
  int succeeded_count_ = 0;
  int stopped_ranks_ = 0;
  int failed_ranks_ = 0;
  v1::Cause cause_;
  AgentId blamed_ = 0;
  // The first failure that does not look like the result of another.
  std::optional<v1::Cause> independent_;
  // Node ranks of an adopted generation that have not reported back.
  std::set<int> vacancies_;
  Exchanges exchanges_;
  std::array<int, v1::AgentState::Activity_ARRAYSIZE> activity_counts_{};

  struct Survey {
    uint64_t id = 0;
    absl::Duration deadline;
    std::vector<StreamId> calls;
    std::set<AgentId> answered;
    StackMerger stacks;
  };
  std::optional<Survey> survey_;
  uint64_t surveys_ = 0;
};

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_COORDINATOR_CORE_H_
