// Decides where a node looks for its coordinator, and when the node itself takes over.
//
// A search goes round a list of stops: the last coordinator, its successors in their order, and the
// user's endpoint. A successor takes over on coming to its own stop, if every stop before is gone.
// Where the job has no successors, the list holds the endpoint alone.
//
// If a successor is lost and too few nodes remain for a further takeover, only new nodes can save
// the job, and they come to the endpoint. So the node that has the endpoint *reclaims* the job: it
// starts a coordinator there again. That needs proof of the loss. A successor that is only silent
// may still run the job, with nodes that have returned to it.
#ifndef PTLAUNCH_LAUNCHER_NODE_SEARCH_H_
#define PTLAUNCH_LAUNCHER_NODE_SEARCH_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/time/time.h"
#include "lib/os/net.h"
#include "proto/messages.pb.h"

namespace ptlaunch::node {

struct Takeover {
  int64_t term = 0;
  v1::Succession succession;
  int proven_gone = 0;
  // Where the coordinators ahead of this node were, or would have been.
  std::vector<HostPort> rivals;

  bool is_reclaim() const { return term == 0; }
};

class Search {
 public:
  enum class Sign : uint8_t {
    kAlive,
    kSilent,
    // Its machine has refused the connection, or it has said that it serves the job no more.
    kGone,
  };
  struct Step {
    // Unset for the user's endpoint.
    std::optional<HostPort> place;
    // At the endpoint, the node may start a coordinator if the endpoint is its own.
    bool may_host = false;
    std::optional<Takeover> takeover;
    // Set if the node that has the endpoint may reclaim the job instead of dialling.
    std::optional<Takeover> reclaim;
    bool begins_round = false;
    // The stop has been silent earlier in this search.
    bool was_silent = false;
  };

  Search(uint64_t agent_id, int standby_port);

  struct Coordinator {
    HostPort place;
    bool is_at_endpoint = false;
    bool is_this_node = false;
  };
  // A coordinator in office has sent a directive, with this succession.
  void Found(const Coordinator& coordinator, const v1::Succession& succession);
  // That coordinator has just been lost. `sign` is what the loss has shown of it, if anything.
  void Begin(absl::Duration now, std::optional<Sign> sign);
  // Whether the present stop is the first, whose state the user is told of.
  bool is_at_first_stop() const { return next_ <= 1; }

  // What the present stop has turned out to be.
  void Note(Sign sign);
  // A coordinator that has stepped down has named this place, which is tried next.
  void Redirect(const HostPort& place);
  Step Next(absl::Duration now, bool may_take_over);

 private:
  struct Stop {
    enum class Kind : uint8_t { kEndpoint, kCoordinator, kSuccessor, kSelf, kRedirect };
    Kind kind = Kind::kEndpoint;
    HostPort place;
    Sign sign = Sign::kAlive;
    bool was_silent = false;
    // It is gone for good, and is not dialled.
    bool has_left = false;
    // It has named another coordinator, or has been silent. So the job may have gone on, or ended,
    // without this node.
    bool was_out_of_sight = false;
  };

  bool expects_successor() const { return succession_.on_loss() || succession_.has_goodbye(); }
  bool MayReclaim() const;
  std::optional<Takeover> TakeoverAt(size_t own, absl::Duration now) const;

  uint64_t agent_id_;
  int standby_port_;
  std::optional<Coordinator> coordinator_;
  v1::Succession succession_;
  std::vector<Stop> stops_;
  size_t next_ = 0;
  int redirects_in_round_ = 0;
  absl::Duration began_;
  bool began_in_silence_ = false;
};

}  // namespace ptlaunch::node

#endif  // PTLAUNCH_LAUNCHER_NODE_SEARCH_H_
