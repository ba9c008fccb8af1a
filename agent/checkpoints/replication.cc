#include "agent/checkpoints/replication.h"

#include "lib/job/checkpoint_order.h"

namespace ptlaunch::checkpoints {

void Replication::Advance(NodeState& node) {
  std::optional<BinId> newest;
  v1::Share share;
  for (const BinId bin : node.shelf.Sealed()) {
    if (node.shelf.share(bin).first_rank() != node.seat.first_rank) continue;
    newest = bin;
    share = node.shelf.share(bin);
  }
  // A copy need not wait for the checksums, which travel behind the bytes.
  for (const auto& [id, chore] : node.chores) {
    if (chore.kind != Chore::Kind::kSeal) continue;
    newest = chore.bin;
    share = chore.share;
  }
  if (!newest || !node.plan.has_targets() || !node.holdings.error().empty()) return;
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
  if (!all_have_it || node.IsDoing(Chore::Kind::kSeal)) return;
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
