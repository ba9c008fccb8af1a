// A simulated node's workers in one generation. Each takes part in a world-wide gather, works until
// a given time, and exits with 0. When they are stopped, some meet at a barrier first.
#ifndef PTLAUNCH_TESTS_PROTOCOL_WORKERS_H_
#define PTLAUNCH_TESTS_PROTOCOL_WORKERS_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <set>

#include "agent/core/events.h"
#include "tests/protocol/referee.h"
#include "tests/protocol/timeline.h"

namespace ptlaunch::sim {

class Workers : public std::enable_shared_from_this<Workers> {
 public:
  Workers(Timeline& timeline, Referee& referee, const v1::Node& node, v1::Ticket ticket,
          std::function<void(agent::Event)> emit);

  const v1::Ticket& ticket() const { return ticket_; }
  bool at_work() const { return !running_.empty() && !stopping_; }
  bool making_progress() const { return !running_.empty() && !hung_; }

  void Start(Duration work_ends);
  void Answer(const agent::AnswerWorker& answer);
  void Stop();
  void Kill();

  // Faults.
  void FailOne();
  // Always in the same way.
  void FailAsLemon();
  void Hang() { hung_ = true; }

 private:
  enum class Call : uint8_t { kGather, kBarrier };

  // The action is dropped if the worker has ended by then.
  void Later(int local_rank, Duration time, Action action);
  void Ask(int local_rank, Call call);
  void End(const WorkerExited& exited);

  Timeline& timeline_;
  Referee& referee_;
  const v1::Node& node_;
  v1::Ticket ticket_;
  std::function<void(agent::Event)> emit_;
  Duration work_ends_;
  std::set<int> running_;
  std::map<uint64_t, std::pair<int, Call>> calls_;
  bool stopping_ = false;
  bool hung_ = false;
};

}  // namespace ptlaunch::sim

#endif  // PTLAUNCH_TESTS_PROTOCOL_WORKERS_H_
