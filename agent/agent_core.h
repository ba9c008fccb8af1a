// An agent's decisions. It has no clock, socket, process, lock or random source.
#ifndef PTLAUNCH_AGENT_AGENT_CORE_H_
#define PTLAUNCH_AGENT_AGENT_CORE_H_

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "absl/time/time.h"
#include "agent/report.h"
#include "lib/job/timing.h"
#include "proto/messages.pb.h"

namespace ptlaunch::agent {

struct Config {
  v1::Settings settings;
  v1::Node node;
  // For messages.
  std::string endpoint;
  Timeouts timeouts;
};

// Events, besides Tick, WorkerExited and the coordinator's Directive.
struct Connected {
  v1::Route route;
};
// The stream ended, or an attempt to open one failed. The driver keeps dialling by itself.
struct Disconnected {
  std::string reason;
  // The coordinator's machine is up, and nothing listens there.
  bool refused = false;
};
struct StoreOpened {
  int64_t generation = 0;
  int port = 0;
};
struct StoreUnfit {
  int64_t generation = 0;
  // It cannot serve these workers at all, rather than one of their requests.
  bool old_client = false;
};
// Every worker has been reported, and no descendant is left.
struct WorkersGone {
  std::map<int, v1::Evidence> evidence;  // By local rank.
};
struct StopSignalled {
  int signal = 0;
};
struct KeeperDied {};
// The driver found that this node cannot take part.
struct CannotGoOn {
  v1::Cause cause;
};
using Event = std::variant<Tick, Connected, Disconnected, v1::Directive, StoreOpened, StoreUnfit,
                           WorkerExited, WorkersGone, StopSignalled, KeeperDied, CannotGoOn>;

// Effects, besides sending an AgentState and carrying out an OpenStore.
struct Redial {};
struct StartWorkers {
  v1::Ticket ticket;
};
struct StopWorkers {
  int signal = 0;
};
struct KillWorkers {};
struct Say {
  std::string text;
  bool verbose_only = false;
};
// The last effect. There is no cause if the job succeeded.
struct Exit {
  std::optional<v1::Cause> cause;
};
using Effect = std::variant<v1::AgentState, v1::Directive::OpenStore, Redial, StartWorkers,
                            StopWorkers, KillWorkers, Say, Exit>;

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
  void On(const StopSignalled& signalled);
  void On(const KeeperDied&);
  void On(const CannotGoOn& cannot);

  void Wait(const v1::Directive::Wait& wait);
  void Run(const v1::Ticket& ticket);
  void Stop(const v1::Directive::Stop& stop);
  void TakeVerdict(const v1::Directive::Verdict& verdict);
  void EnterGeneration(int64_t generation);

  void StartWaiting();
  void WatchWait();
  void SayWait();
  std::string WaitSubject() const;
  std::string WaitDetail() const;
  void WatchAbsentCoordinator();

  void Fail(const v1::Cause& cause);
  void SignalWorkers(int signal);
  void Leave(const v1::Cause& cause, absl::Duration patience);
  void ExitIfDone();
  std::optional<v1::Cause> KnownFailure() const;

  absl::Duration now() const { return clock_.now(); }

  Config config_;
  AwakeClock clock_;
  std::vector<Effect> effects_;
  v1::AgentState state_;
  bool must_send_ = false;

  Link link_ = Link::kDown;
  Disconnected link_problem_{"no answer yet"};
  absl::Duration last_sent_;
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

  // About state_.generation().
  int workers_running_ = 0;
  int workers_succeeded_ = 0;
  std::set<int> signals_sent_;
  std::optional<absl::Duration> kill_at_;
  std::optional<v1::Cause> stop_cause_;

  // Set once the agent will exit: when its workers are gone, and it is released or exit_by_ passes.
  std::optional<v1::Directive::Verdict> outcome_;
  absl::Duration exit_by_ = absl::InfiniteDuration();
  std::optional<absl::Duration> first_interrupt_;
  bool exited_ = false;
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_AGENT_CORE_H_
