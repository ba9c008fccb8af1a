// The exchanges that this node's workers are waiting for, in one generation.
#ifndef PTLAUNCH_AGENT_CORE_OFFERS_H_
#define PTLAUNCH_AGENT_CORE_OFFERS_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "lib/worker/wire.h"
#include "proto/messages.pb.h"

namespace ptlaunch::agent {

struct WorkerAsked {
  uint64_t call = 0;
  wire::Request request;
};
struct AnswerWorker {
  uint64_t call = 0;
  // The workers of a node share one copy.
  std::shared_ptr<const v1::Answer> answer;
};

AnswerWorker RefuseCall(uint64_t call, const std::string& error);
wire::Reply ToReply(const v1::Answer& answer);

class Offers {
 public:
  // Returns why it cannot be taken, or "".
  std::string Add(const WorkerAsked& asked, const v1::Ticket& ticket, int nproc);
  std::vector<AnswerWorker> Settle(const v1::Answer& answer);
  // Refuses the pending calls, and all later ones.
  std::vector<AnswerWorker> RefuseAll(const std::string& error);
  // The workers have ended. Their answered offers stay, since other nodes may still need them.
  void DropPending() { pending_.clear(); }
  void CopyTo(v1::AgentState& state, bool with_answered) const;

 private:
  using Series = std::pair<int, std::string>;  // A rank, and one of its groups.
  struct Pending {
    Series series;
    v1::Offer offer;
  };

  // The agent numbers a rank's calls, so that the count survives the program that made them.
  std::map<Series, int64_t> uses_;
  std::map<uint64_t, Pending> pending_;
  size_t pending_bytes_ = 0;
  std::string refusal_;
  // A member is at most one call ahead of another, so the last of each series is enough.
  std::map<Series, v1::Offer> answered_;
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_CORE_OFFERS_H_
