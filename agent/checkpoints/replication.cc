#include "agent/checkpoints/replication.h"

#include "lib/job/checkpoint_order.h"

namespace ptlaunch::checkpoints {

void Replication::Advance(NodeState& node) {
  std::optional<BinId> newest;
  for (const BinId bin : node.shelf.Sealed()) {
    if (node.shelf.share(bin).first_rank() == node.seat.first_rank) newest = bin;
  }
  if (!newest || !node.plan.has_targets() || !node.holdings.error().empty()) return;
  const v1::Share& share = node.shelf.share(*newest);
  const bool is_new = share.checkpoint().generation() == node.seat.generation;
  if (!is_new && !Same(share.checkpoint(), node.plan.safe())) return;
  bool all_have_it = true;
  for (const v1::DataPort& peer : node.plan.targets()) {
    Target& target = targets_[peer.key()];
    if (target.has && Same(*target.has, share.checkpoint())) continue;
    all_have_it = false;
    if (target.is_busy || node.now < target.next_try) continue;
    target.is_busy = true;
    node.Start({.kind = Chore::Kind::kCopy, .share = share, .bin = newest, .peer = peer});
  }
  if (!all_have_it) return;
  interruption_.clear();
  if (is_new) node.holdings.set_replicated(share.checkpoint().serial());
}

void Replication::Take(NodeState& node, const Chore& chore, const Outcome& outcome) {
  Target& target = targets_[chore.peer.key()];
  target.is_busy = false;
  if (outcome.ok()) {
    target.has = chore.share.checkpoint();
  } else if (outcome.kind == Outcome::Kind::kInterrupted) {
    interruption_ = outcome.reason;
    target.next_try = node.now + kRetryPause;
  } else {
    node.holdings.set_error(outcome.reason);
  }
}

}  // namespace ptlaunch::checkpoints
