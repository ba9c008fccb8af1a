#include "agent/checkpoints/scribe.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "lib/job/checkpoint_order.h"

namespace ptlaunch::checkpoints {

void Scribe::TakePlan(NodeState& node, const v1::CheckpointPlan& plan) {
  flushed_generation_ = plan.is_flushed() ? plan.generation() : -1;
  const bool has_error = !plan.write_error().empty();
  if (plan.has_last_written() && !has_error) written_ = plan.last_written();
  // A disk that stays full is told of once.
  if (has_error && !has_told_of_error_) {
    node.effects.emplace_back(Notice{"warning: " + plan.write_error(),
                                     /*is_for_job=*/true});
  }
  has_told_of_error_ = has_error;
  if (plan.has_write() && plan.write().order() != answer_.order()) Order(node, plan.write());
}

void Scribe::Order(NodeState& node, const v1::CheckpointPlan::Write& write) {
  answer_.Clear();
  answer_.set_order(write.order());
  ordered_.clear();
  for (const int first_rank : write.first_ranks()) {
    const std::optional<BinId> bin = node.shelf.Find(write.checkpoint(), first_rank);
    if (!node.holdings.has_disk_interval_ms()) {
      answer_.set_error(absl::StrCat("ptlaunch on ", node.hostname, " has no --checkpoint-dir"));
    } else if (!bin) {
      answer_.set_error(absl::StrCat(node.hostname, " no longer holds its part"));
    } else {
      v1::Share share = node.shelf.share(*bin);
      *share.mutable_checkpoint() = write.checkpoint();
      ordered_.insert(node.Start(
          {.kind = Chore::Kind::kWrite, .share = share, .bin = bin, .is_only_draft = true}));
    }
  }
  if (ordered_.empty()) *node.holdings.mutable_written() = answer_;
}

void Scribe::Take(NodeState& node, const Chore& chore, const Outcome& outcome) {
  const int64_t step = chore.share.checkpoint().step();
  if (is_closed_ && outcome.kind == Outcome::Kind::kFailed) {
    node.effects.emplace_back(
        Notice{absl::StrCat("step ", step, " did not reach the disk: ", outcome.reason)});
  }
  if (ordered_.erase(chore.id) == 0) return;
  if (!outcome.ok()) answer_.set_error(outcome.reason);
  if (outcome.committed) answer_.set_committed(true);
  if (ordered_.empty()) *node.holdings.mutable_written() = answer_;
}

// Without a coordinator, no node knows which checkpoint is whole, or which nodes are left. But that
// checkpoint is no older than the one that this node knows to be safe. So each node writes all that
// it holds from there on, and whichever checkpoint gets all its parts becomes a step.
void Scribe::Close(NodeState& node) {
  if (std::exchange(is_closed_, true) || flushed_generation_ >= node.seat.generation ||
      !node.holdings.has_disk_interval_ms())
    return;
  std::vector<BinId> bins = node.shelf.Sealed();
  // A replica's owner has usually written the part by the time that the replica's turn comes.
  std::ranges::stable_sort(bins, {}, [&](BinId bin) {
    const v1::Share& share = node.shelf.share(bin);
    return std::pair(KeyOf(share.checkpoint()), share.first_rank() != node.seat.first_rank);
  });
  for (const BinId bin : bins) {
    const v1::Share& share = node.shelf.share(bin);
    const bool is_superseded = (written_ && !Older(*written_, share.checkpoint())) ||
                               (node.shelf.safe() && Older(share.checkpoint(), *node.shelf.safe()));
    if (!is_superseded) node.Start({.kind = Chore::Kind::kWrite, .share = share, .bin = bin});
  }
}

}  // namespace ptlaunch::checkpoints
