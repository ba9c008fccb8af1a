// An agent's decisions. It has no clock, socket, process, lock or random source.
#ifndef PTLAUNCH_AGENT_AGENT_CORE_H_
#define PTLAUNCH_AGENT_AGENT_CORE_H_

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "agent/events.h"
#include "agent/progress.h"
#include "agent/term_hold.h"
#include "lib/job/history.h"
#include "lib/job/timing.h"
#include "proto/messages.pb.h"

namespace ptlaunch::agent {

struct Config {
  v1::Settings settings;
  v1::Node node;
  // For messages.
  std::string endpoint;
  Timeouts timeouts;
  bool standalone_coordinator = false;
  std::set<int> no_restart_codes;
  std::vector<std::string> device_names;
};

class AgentCore {
 public:
  explicit AgentCore(Config config);

  std::vector<Effect> Handle(absl::Duration now, const Event& event);

 private:
  enum class Link : uint8_t { kDown, kUnanswered, kUp };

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
  void On(const StacksCollected& collected);
  void On(const StopSignalled& signalled);
  void On(const KeeperDied&);
  void On(const CannotGoOn& cannot);

  void SendState();
  void TakeRequests(const v1::Directive& directive);
  void Wait(const v1::Directive::Wait& wait);
  void Run(const v1::Ticket& ticket);
  void Stop(const v1::Directive::Stop& stop);
  void TakeVerdict(const v1::Verdict& verdict);
  void EnterGeneration(int64_t generation);
  void UpdateActivity();
  void Ping();

  void StartWaiting();
  void WatchWait();
  void SayWait();
  std::string WaitSubject() const;
  std::string WaitDetail() const;
  void WatchAbsentCoordinator();

  void Fail(const v1::Cause& cause);
  void SignalWorkers(int signal, bool they_have_it = false);
  void Leave(const v1::Cause& cause, absl::Duration patience);
  void ExitIfDone();
  std::optional<v1::Cause> KnownFailure() const;

  absl::Duration now() const { return clock_.now(); }

  Config config_;
  AwakeClock clock_;
  TermHold term_hold_;
  std::vector<Effect> effects_;
  v1::AgentState state_;
  bool must_send_ = false;

  Link link_ = Link::kDown;
  bool in_process_ = false;
  Disconnected link_problem_{"no answer yet"};
  absl::Duration last_ping_;
  absl::Duration last_heard_;  // On this stream, or else when it opened.
  absl::Duration down_since_;
  bool said_coordinator_is_away_ = false;

  // Set while the agent is in no generation.
  std::optional<absl::Duration> waiting_since_ = absl::ZeroDuration();
  absl::Duration next_notice_;  // Counted from waiting_since_.
  v1::Directive::Wait wait_;
  int64_t last_restart_said_ = 0;
  int64_t last_store_requested_ = 0;
  std::string last_warning_;
  uint64_t last_survey_ = 0;
  History history_;

  // About state_.generation().
  int workers_running_ = 0;
  int workers_succeeded_ = 0;
  std::set<int> signals_sent_;
  std::optional<absl::Duration> kill_at_;

  std::vector<v1::Cause> failures_;
  std::vector<int> exited_ranks_;
  bool answers_have_ended_ = false;
  Offers offers_;
  Progress progress_;

  // Set once the agent will exit: when its workers are gone, and it is released or exit_by_ passes.
  std::optional<v1::Verdict> outcome_;
  absl::Duration exit_by_ = absl::InfiniteDuration();
  std::optional<absl::Duration> first_interrupt_;
  absl::Duration verdict_came_;
  bool must_hurry_ = false;
  bool exited_ = false;
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_AGENT_CORE_H_
