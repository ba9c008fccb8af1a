// The all-gathers that workers run through the coordinator in one generation: NCCL unique IDs,
// barriers and small broadcasts. Each is an exchange, to which every member of a group makes an
// offer. An agent repeats an offer in its state until it has the answer.
#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_EXCHANGES_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_EXCHANGES_H_

#include <cstdint>
#include <deque>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"
#include "launcher/coordinator/events.h"
#include "launcher/coordinator/gather.h"
#include "lib/rpc/shared_part.h"
#include "proto/messages.pb.h"

namespace ptlaunch::coordinator {

class Exchanges {
 public:
  // Takes an agent's offers, in place of its earlier ones.
  void Update(absl::Duration now, const v1::AgentState& state, const v1::Ticket& ticket);
  // Fails the exchanges that are past their deadline, and forgets old failures.
  void Expire(absl::Duration now);
  // Fails the exchanges that wait for a rank which has exited. `exited` is indexed by rank.
  void FailWhereExited(absl::Duration now, const std::vector<bool>& exited);

  // The agents that should be sent an answer now. Large answers go to a few agents at a time,
  // because TLS and the kernel keep a copy of whatever is on its way.
  std::set<AgentId> TakeWoken(absl::Duration now);
  // The answers that the agent's turn has come for, until the agent shows that it has them.
  std::vector<rpc::SharedPart> AnswersFor(AgentId agent) const;

  size_t size() const { return by_key_.size(); }

 private:
  struct Waiter {
    bool takes_packed = false;
    // Null until the agent's turn has come.
    rpc::SharedPart answer;
  };
  struct Exchange {
    Gather gather;
    // When to fail it or, once it has failed, when to forget it.
    absl::Duration deadline;
    // Agents that have not yet shown that they have the answer.
    std::map<AgentId, Waiter> waiting;
    // It has failed, and is kept so that a member which comes late gets the error at once.
    bool kept_for_latecomers = false;
  };
  using Delivery = std::pair<AgentId, std::string>;  // With the exchange's key.
  struct Flight {
    size_t bytes = 0;
    absl::Duration since;
    bool overdue = false;
  };

  void Announce(absl::Duration now, Exchange& exchange);
  void StopKeeping(Exchange& exchange);
  void DropIfDone(const std::string& key);
  void Land(const Delivery& delivery);

  absl::flat_hash_map<std::string, Exchange> by_key_;
  absl::flat_hash_map<AgentId, std::set<std::string>> awaited_;
  // Deadlines and keys, of the exchanges that are open and of those kept for latecomers.
  std::set<std::pair<absl::Duration, std::string>> open_;
  std::set<std::pair<absl::Duration, std::string>> kept_;

  std::deque<Delivery> due_;
  std::deque<Delivery> due_and_large_;
  std::map<Delivery, Flight> in_flight_;
  // Sums over `in_flight_`.
  size_t bytes_on_time_ = 0;
  size_t bytes_overdue_ = 0;
};

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_EXCHANGES_H_
