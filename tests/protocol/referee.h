// The promises that the cores must keep in every simulated run. The referee sees only what an
// observer could see: messages, workers and exit codes.
#ifndef PTLAUNCH_TESTS_PROTOCOL_REFEREE_H_
#define PTLAUNCH_TESTS_PROTOCOL_REFEREE_H_

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "lib/job/timing.h"
#include "proto/messages.pb.h"
#include "tests/protocol/timeline.h"

namespace ptlaunch::sim {

// Nodes are named by their agent ids.
class Referee {
 public:
  Referee(Timeline& timeline, const v1::Settings& settings, bool embedded)
      : timeline_(timeline), settings_(settings), embedded_(embedded) {}

  // The first promise that was broken, or "".
  const std::string& violation() const { return violation_; }
  int generations() const { return static_cast<int>(generations_.size()); }
  void Require(bool holds, std::string_view violation);

  // Something happened that may cost a restart.
  void Fault() { ++faults_; }
  void StopRequested() { stop_requested_ = true; }
  void WorkersHang() { hung_ = true; }

  // What happens at the coordinator.
  void CoordinatorStarted();
  // `by_fault` is false if its host exited of its own accord.
  void CoordinatorEnded(bool by_fault);
  void CoordinatorTicked();
  void Heard(const v1::AgentState& state);
  void StreamClosed(uint64_t id);
  void Told(uint64_t id, const v1::Directive& directive);

  // What happens on a node.
  // For a resubmitted node, `all_died` is a time at which no earlier node was alive. Otherwise 0.
  void NodeStarted(uint64_t id, int nproc, Duration all_died);
  void Sent(const v1::AgentState& state);
  void Dismissed(uint64_t id);
  void Received(uint64_t id, const v1::Directive& directive);
  void WorkersStarted(uint64_t id, const v1::Ticket& ticket);
  void WorkerEnded(uint64_t id, int local_rank, bool succeeded);
  void NodeExited(uint64_t id, int code);
  void NodeCrashed(uint64_t id);

 private:
  using GenerationKey = std::pair<int64_t, uint64_t>;  // Its number, and its coordinator.
  struct Generation {
    int world_size = 0;
    std::map<int, uint64_t> holders;  // By rank.
    std::set<int> succeeded;
  };
  // What the present coordinator has had to do with a node.
  struct Contact {
    uint64_t sequence = 0;
    std::optional<Duration> heard;
    std::optional<Duration> closed;
    bool turned_away = false;
    // The job's exit code, which the node must exit with.
    std::optional<int> owed_code;
  };
  struct Node {
    std::string hostname;
    int nproc = 0;
    Duration all_died;
    bool alive = true;
    int running = 0;
    v1::Ticket ran;
    // The newest generation that it has been told of, as a member or as a spare.
    v1::Ticket known;
    bool leaving = false;
    // Since its workers started, they were stopped, or a coordinator had reason to count it as
    // lost.
    bool lapsed = false;
    Duration last_received;
    std::optional<Duration> verdict_came;
    Contact contact;
  };

  static GenerationKey KeyOf(const v1::Ticket& ticket);
  bool InContact(const Node& node) const;
  void CheckTicket(uint64_t id, const v1::Ticket& ticket);
  void CheckNoOlderWorkers(const v1::Ticket& ticket);
  void CheckNotDisplaced(const Node& node, const v1::Cause& cause);
  void OweVerdict(uint64_t run_id, int code);

  Timeline& timeline_;
  const v1::Settings& settings_;
  const bool embedded_;
  const Timeouts timeouts_;
  std::string violation_;
  std::map<uint64_t, Node> nodes_;
  std::map<GenerationKey, Generation> generations_;
  // By run, the moment from which its timesheet counts.
  std::map<uint64_t, int64_t> time_origins_;
  // The latest generation of the latest run.
  v1::Ticket live_;
  int faults_ = 0;
  bool hung_ = false;
  bool stop_requested_ = false;

  // About the present coordinator.
  Duration coordinator_started_;
  std::map<uint64_t, v1::Ticket> newest_heard_of_;  // By run.
  std::set<uint64_t> runs_with_verdict_;
};

}  // namespace ptlaunch::sim

#endif  // PTLAUNCH_TESTS_PROTOCOL_REFEREE_H_
