// An agent's decisions. It has no clock, socket, process, lock or random source.
#ifndef PTLAUNCH_AGENT_CORE_AGENT_CORE_H_
#define PTLAUNCH_AGENT_CORE_AGENT_CORE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "agent/core/arrival_relay.h"
#include "agent/core/checkup.h"
#include "agent/core/chronicle.h"
#include "agent/core/config.h"
#include "agent/core/coordinator_link.h"
#include "agent/core/departure.h"
#include "agent/core/events.h"
#include "agent/core/local_generation.h"
#include "agent/core/step_tally.h"
#include "agent/core/term_hold.h"
#include "agent/core/waiting.h"
#include "lib/job/history.h"
#include "lib/job/timing.h"
#include "proto/messages.pb.h"

namespace ptlaunch::agent {

class AgentCore {
 public:
  // docs/architecture.md has the diagram.
  enum class Phase : uint8_t { kWaiting, kInGeneration, kLeaving, kExited };

  explicit AgentCore(Config config);

  std::vector<Effect> Handle(absl::Duration now, const Event& event);
  Phase phase() const;
  // These two are for a successor of the coordinator on this node.
  const History& history() const { return chronicle_.history(); }
  const v1::Ticket& newest_ticket() const;
  // Null unless this node has started workers in the last generation that it knows of.
  const StepTally* steps() const { return steps_ ? &*steps_ : nullptr; }

 private:
  void On(const Tick&);
  void On(const Connected& connected);
  void On(const Disconnected& disconnected);
  void On(const v1::Directive& directive);
  void On(const StoreOpened& opened);
  void On(const StoreUnfit& unfit);
  void On(const WorkerExited& exited);
  void On(const WorkersGone& gone);
  void On(const WorkerAsked& asked);
  void On(const Unkillable& unkillable);
  void On(const Progressed& progressed);
  void On(const HeldUp& held);
  void On(const Stepped& stepped);
  void On(const Saved& saved);
  void On(const v1::Arrivals& arrivals);
  void On(const TimeoutLogged&);
  void On(const DumpSignalled& signalled);
  void On(const StacksCollected& collected);
  void On(const StopSignalled& signalled);
  void On(const KeeperDied&);
  void On(const DevicesChecked& checked);
  void On(const CommandChecked& checked);
  void On(const HoldingsChanged& changed);
  void On(const ReplacementAsked& asked);
  void On(const CannotGoOn& cannot);

  void TakeRequests(const v1::Directive& directive);
  void Wait(const v1::Directive::Wait& wait);
  void Run(const v1::Ticket& ticket);
  void Stop(const v1::Directive& directive);
  void TakeVerdict(const v1::Verdict& verdict);
  void EnterGeneration(int64_t number, int nproc, bool is_check = false);

  void WatchGracePeriod();
  void WatchWait();
  void WatchAbsentCoordinator();
  void Fail(const v1::Cause& cause);
  void SignalWorkers(int signal, bool they_have_it = false);
  void StopWorkersOnce();
  void RefuseCalls(std::string_view reason);
  absl::Duration PatienceForOthers() const;
  void Leave(const v1::Cause& cause, absl::Duration patience);
  void Exit();

  void Ping();
  void UpdateActivity();
  void UpdateHealth();
  void Check(const std::vector<CheckHealth>& checks);
  void SendState();
  v1::Cause NodeCause(v1::Cause::Kind kind, std::string_view before, std::string_view after) const;

  absl::Duration now() const { return clock_.now(); }
  bool busy() const { return generation_ && generation_->busy(); }
  int64_t generation_number() const { return generation_ ? generation_->number() : 0; }

  Config config_;
  AwakeClock clock_;
  TermHold term_hold_;
  CoordinatorLink link_;
  // Where the coordinator is, and where the present stream leads. They are for messages.
  std::string coordinator_place_;
  std::string dialled_place_;
  bool coordinator_inquires_ = false;
  bool was_admitted_ = false;
  bool lost_coordinator_ = false;
  ArrivalRelay arrivals_;
  // Set while the agent waits for a generation to start.
  std::optional<Waiting> waiting_;
  // The last generation that the agent ran or was told to stop.
  std::optional<LocalGeneration> generation_;
  std::optional<StepTally> steps_;
  Departure departure_;
  Chronicle chronicle_;
  Checkup checkup_;
  bool exited_ = false;

  // The agent's state, without the fields that `generation_` adds.
  v1::AgentState state_;
  bool must_send_ = false;
  bool was_checking_ = false;
  // There are steps or arrivals that the coordinator has not heard of. They can wait for a ping.
  bool has_figures_ = false;
  std::vector<Effect> effects_;

  // Directives repeat themselves, and these keep the agent from acting twice.
  int64_t last_store_requested_ = 0;
  std::string last_warning_;
  uint64_t last_survey_ = 0;
  std::optional<absl::Duration> first_interrupt_;
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_CORE_AGENT_CORE_H_
