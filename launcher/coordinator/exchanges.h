// The all-gathers that workers run through the coordinator in one generation: NCCL unique IDs,
// barriers and small broadcasts.
#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_EXCHANGES_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_EXCHANGES_H_

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/time/time.h"
#include "lib/topology/group.h"
#include "proto/messages.pb.h"

namespace ptlaunch::coordinator {

class Exchanges {
 public:
  using AgentId = uint64_t;

  // Takes an agent's offers, in place of its earlier ones.
  void Update(absl::Duration now, const v1::AgentState& state, const v1::Ticket& ticket);
  void Expire(absl::Duration now);

  // The agents that have new answers.
  std::set<AgentId> TakeWoken() { return std::exchange(woken_, {}); }
  void AddAnswers(AgentId agent, v1::Directive& directive) const;

 private:
  struct Exchange {
    topology::Group group;
    // From the first offer.
    int rank = 0;
    std::string purpose;
    int timeout_ms = 0;
    absl::Duration deadline;

    absl::flat_hash_set<int> arrived;  // Places.
    size_t bytes = 0;
    v1::Answer answer;
    bool settled = false;
    // Agents that have not yet shown that they have the answer.
    std::set<AgentId> waiting;
  };

  void Add(Exchange& exchange, const v1::Offer& offer);
  void Settle(Exchange& exchange, const std::string& error);
  void DropIfDone(const std::string& key);

  absl::flat_hash_map<std::string, Exchange> by_key_;
  absl::flat_hash_map<AgentId, std::set<std::string>> awaited_;
  std::set<std::pair<absl::Duration, std::string>> deadlines_;
  std::set<AgentId> woken_;
};

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_EXCHANGES_H_
