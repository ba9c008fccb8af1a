// What goes into an agent's decisions, and what comes out.
#ifndef PTLAUNCH_AGENT_CORE_EVENTS_H_
#define PTLAUNCH_AGENT_CORE_EVENTS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "agent/core/offers.h"
#include "agent/core/progress.h"
#include "lib/failure/history_entry.h"
#include "lib/failure/job_event.h"
#include "lib/failure/report.h"
#include "lib/job/history.h"
#include "lib/job/timing.h"
#include "proto/messages.pb.h"

namespace ptlaunch::agent {

// Events, besides Tick, WorkerExited, WorkerAsked, a worker's Arrivals and the coordinator's
// Directive.
struct Connected {
  v1::Route route;
  // The coordinator runs in the agent's own process, so this link cannot break.
  bool in_process = false;
  // For messages, if the stream does not lead to the user's endpoint.
  std::string place;
  // Set if the peer has been silent before, and so gets less than a lease to answer.
  std::optional<absl::Duration> patience;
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
// In place of WorkersGone: these processes have outlasted SIGKILL.
struct Unkillable {
  std::string processes;
};
struct Progressed {
  Sign sign = Sign::kOutput;
};
// The launcher itself keeps the workers waiting. Sent at each tick while they wait.
struct HeldUp {
  Holdup holdup = Holdup::kStart;
};
// A Python worker's optimizer step or heartbeat.
struct Stepped {
  int rank = 0;
  bool is_heartbeat = false;
  v1::Step step;
};
// A Python worker has written a checkpoint, by any means that the observer knows.
struct Saved {
  int rank = 0;
  v1::Step save;
};
// A worker's output says that an NCCL collective has timed out.
struct TimeoutLogged {};
struct DumpSignalled {
  int64_t generation = 0;
};
struct StacksCollected {
  uint64_t survey = 0;
  std::vector<v1::Stack> stacks;
  std::vector<v1::Records> records;
};
struct StopSignalled {
  int signal = 0;
  bool workers_have_it = false;
};
struct KeeperDied {};
// The GPUs and the InfiniBand ports have been looked at.
struct DevicesChecked {
  v1::Health health;
  // The agent has asked for this look.
  bool was_asked = false;
};
// The user's --health-check has ended.
struct CommandChecked {
  // Empty if the node has passed.
  std::string finding;
};
// What the node holds of the job's checkpoints has changed.
struct HoldingsChanged {
  v1::Holdings holdings;
};
struct ReplacementAsked {
  int rank = 0;
  std::string reason;
};
// The driver found that this node cannot take part.
struct CannotGoOn {
  v1::Cause cause;
};
using Event = std::variant<Tick, Connected, Disconnected, v1::Directive, StoreOpened, StoreUnfit,
                           WorkerAsked, WorkerExited, WorkersGone, Unkillable, Progressed, HeldUp,
                           Stepped, Saved, v1::Arrivals, TimeoutLogged, DumpSignalled,
                           StacksCollected, StopSignalled, KeeperDied, DevicesChecked,
                           CommandChecked, HoldingsChanged, ReplacementAsked, CannotGoOn>;

// Effects, besides sending an AgentState, carrying out an OpenStore, AnswerWorker, running the
// user's command for a JobEvent, and writing a HistoryEntry.
struct Redial {};
struct StartWorkers {
  v1::Ticket ticket;
};
struct StopWorkers {
  int signal = 0;  // 0 if they have had one.
};
struct KillWorkers {};
struct CollectStacks {
  uint64_t survey = 0;
};
enum class CheckHealth : uint8_t { kDevices, kCommand, kCancelCommand };
struct Say {
  enum class Scope : uint8_t { kNode, kJob, kVerbose };

  std::string text;
  Scope scope = Scope::kNode;
};
// The last effect.
using Exit = Ending;
using Effect = std::variant<v1::AgentState, v1::Directive::OpenStore, AnswerWorker, Redial,
                            StartWorkers, StopWorkers, KillWorkers, CollectStacks, CheckHealth,
                            JobEvent, HistoryEntry, Say, Exit>;

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_CORE_EVENTS_H_
