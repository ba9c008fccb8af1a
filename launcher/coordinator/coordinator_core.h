// The coordinator's decisions for one job. It has no clock, socket, lock or random source.
//
//   forming -> opening the store -> running -> stopping -> forming again, or finished
#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_COORDINATOR_CORE_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_COORDINATOR_CORE_H_

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "absl/time/time.h"
#include "launcher/coordinator/roster.h"
#include "launcher/coordinator/selection.h"
#include "lib/job/timing.h"
#include "proto/messages.pb.h"

namespace ptlaunch::coordinator {

struct Config {
  uint64_t coordinator_id = 0;
  // The agent in whose process the coordinator runs. It is a member of every generation.
  AgentId host = 0;
  v1::Settings settings;
  Timeouts timeouts;
};

struct StateReceived {
  StreamId stream = 0;
  std::string peer_address;
  v1::AgentState state;
};
struct StreamClosed {
  StreamId stream = 0;
};
using Event = std::variant<Tick, StateReceived, StreamClosed>;

struct Send {
  StreamId stream = 0;
  v1::Directive directive;
};
struct CloseStream {
  StreamId stream = 0;
};
struct Say {
  std::string text;
};
using Effect = std::variant<Send, CloseStream, Say>;

class CoordinatorCore {
 public:
  explicit CoordinatorCore(Config config);

  std::vector<Effect> Handle(absl::Duration now, const Event& event);

 private:
  enum class Phase : uint8_t { kForming, kOpeningStore, kRunning, kStopping, kFinished };

  void On(const Tick&);
  void On(const StateReceived& received);
  void On(const StreamClosed& closed);

  // Joining and leaving.
  Node* Admit(const StateReceived& received);
  bool CarryOnFrom(const v1::AgentState& state);
  void Reject(StreamId stream, const v1::Cause& cause);
  void Refuse(StreamId stream, const v1::Node& newcomer, const std::string& reason);
  void AnswerChallengers(Node& holder);
  void HandleLeaving(Node& node);
  void Expire(Node& node);
  bool LossWouldEndJob(const Node& node) const;
  bool IsNeeded(const Node& node) const;
  void Release(Node& node);
  void Remove(Node& node);

  // The life of a generation.
  void Advance();
  bool ShouldForm();
  bool ShouldGrow();
  bool LastCallIsOver();
  topology::Result<Selection> Select();
  void Grow();
  void Form();
  void Start(int store_port);
  void TakeReport(Node& member);
  void Fail(const v1::Cause& cause, AgentId reporter);
  void MarkSwept(Node& member);
  void Settle();
  void Disband();
  void Finish(std::optional<v1::Cause> cause);

  // What a node is told depends on the state alone, so telling it again is always right.
  v1::Directive DirectiveFor(const Node& node) const;
  void Tell(Node& node);
  void TellAll();

  bool InGeneration() const { return phase_ == Phase::kRunning || phase_ == Phase::kStopping; }
  bool HasBudget() const { return restarts_used_ < config_.settings.max_restarts(); }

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

  int64_t generation_ = 0;
  int64_t next_generation_ = 1;
  int restarts_used_ = 0;
  bool worker_store_;
  std::optional<v1::Directive::Restart> restart_;
  v1::Directive::OpenStore open_store_;
  v1::Directive::Verdict verdict_;

  // About the generation that is under way.
  int member_count_ = 0;
  int swept_count_ = 0;
  int succeeded_count_ = 0;
  int stopped_ranks_ = 0;
  v1::Cause cause_;
  AgentId blamed_ = 0;
};

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_COORDINATOR_CORE_H_
