#include "agent/checkpoints/preparation.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "lib/job/checkpoint_order.h"

namespace ptlaunch::checkpoints {
namespace {

using v1::Restore;

// The coordinator would need this many damaged steps in a row to miss the older ones.
constexpr int kMostDiskSteps = 64;

bool HasMissed(const v1::Holdings& holdings, const v1::Checkpoint& checkpoint, uint64_t key) {
  return std::ranges::any_of(holdings.misses(), [&](const v1::Holdings::Miss& miss) {
    return miss.has_checkpoint() && Same(miss.checkpoint(), checkpoint) && miss.key() == key;
  });
}

}  // namespace

void Preparation::Advance(NodeState& node) {
  v1::Holdings& holdings = node.holdings;
  if (result_) return;
  if (node.now >= next_try_ && !std::exchange(has_asked_for_list_, true))
    chore_ = node.Start({.kind = Chore::Kind::kList});
  // The last save of the generation before may still be getting its checksums.
  if (has_list_ && !node.IsDoing(Chore::Kind::kSeal)) holdings.set_has_listed(true);
  const Restore& restore = node.plan.restore();
  if (IsFinal(restore)) *holdings.mutable_restore() = restore;
  if (restore.stage() == Restore::UNDECIDED || chore_ || node.now < next_try_) return;
  if (!restore.has_checkpoint() || restore.stage() > Restore::CONFIRMED)
    return Conclude(node, restore);
  const v1::Checkpoint& checkpoint = restore.checkpoint();
  if (holdings.has_verified() &&
      (!Same(holdings.verified(), checkpoint) ||
       (!IsOnDisk(checkpoint) && !node.shelf.Find(checkpoint, node.seat.first_rank))))
    holdings.clear_verified();
  if (!holdings.has_verified()) return Prepare(node, checkpoint);
  if (IsFinal(restore)) Conclude(node, restore);
}

void Preparation::Prepare(NodeState& node, const v1::Checkpoint& checkpoint) {
  Chore chore{.share = node.OwnShareOf(checkpoint),
              .bin = node.shelf.Find(checkpoint, node.seat.first_rank)};
  if (IsOnDisk(checkpoint) && !HasMissed(node.holdings, checkpoint, 0)) {
    chore.kind = Chore::Kind::kVerifyDisk;
    chore.share.mutable_checkpoint()->set_world_size(node.seat.world_size);
  } else if (chore.bin) {
    chore.kind = Chore::Kind::kVerify;
  } else if (!IsOnDisk(checkpoint) && node.plan.has_source() &&
             !HasMissed(node.holdings, checkpoint, node.plan.source().key())) {
    chore.bin = node.shelf.Claim(chore.share);
    if (!chore.bin) return;
    chore.kind = Chore::Kind::kFetch;
    chore.peer = node.plan.source();
  } else {
    // The coordinator makes another proposal, unless it has confirmed this one already.
    if (!IsFinal(node.plan.restore())) return;
    Restore failed;
    failed.set_stage(Restore::FAILED);
    failed.set_error(
        absl::StrCat(node.DescribeCopy(chore.share), " was lost after it had been chosen"));
    return Conclude(node, failed);
  }
  chore_ = node.Start(chore);
}

void Preparation::Conclude(NodeState& node, const Restore& restore) {
  result_ = restore;
  if (restore.stage() == Restore::CONFIRMED) {
    node.shelf.StartFrom(restore.checkpoint(), node.seat.generation);
  } else if (restore.stage() == Restore::NOTHING_SAVED) {
    node.shelf.StartFrom(std::nullopt, node.seat.generation);
  }
}

void Preparation::Take(NodeState& node, const Chore& chore, const Outcome& outcome) {
  if (chore.id != chore_) return;
  chore_.reset();
  v1::Holdings& holdings = node.holdings;
  const v1::Checkpoint& checkpoint = chore.share.checkpoint();
  if (outcome.kind == Outcome::Kind::kInterrupted) {
    interrupted_since_ = interrupted_since_.value_or(node.now);
    interruption_ = outcome.reason;
    next_try_ = node.now + kRetryPause;
    has_asked_for_list_ &= chore.kind != Chore::Kind::kList;
    // If the peer is a member and is lost, the generation ends before this node gives up.
    if (!has_asked_for_list_ || node.now - *interrupted_since_ < 2 * node.lease) return;
  }
  interrupted_since_.reset();
  if (chore.kind == Chore::Kind::kList) {
    has_list_ = true;
    const auto count = std::min<ptrdiff_t>(std::ssize(outcome.steps), kMostDiskSteps);
    holdings.mutable_disk_steps()->Assign(outcome.steps.begin(), outcome.steps.begin() + count);
  } else if (outcome.ok()) {
    *holdings.mutable_verified() = checkpoint;
    if (chore.kind == Chore::Kind::kFetch) fetched_ = checkpoint;
    holdings.set_has_fetched(fetched_ && Same(*fetched_, checkpoint));
  }
  if (outcome.ok()) return;
  v1::Holdings::Miss& miss = *holdings.add_misses();
  if (chore.kind != Chore::Kind::kList) *miss.mutable_checkpoint() = checkpoint;
  miss.set_key(chore.kind == Chore::Kind::kVerify ? holdings.key() : chore.peer.key());
  miss.set_reason(outcome.reason);
  // The Custodian has told of a damaged bin already.
  if (outcome.kind != Outcome::Kind::kDamaged)
    node.effects.emplace_back(Notice{"warning: " + outcome.reason});
}

std::string Preparation::DescribeWait() const {
  if (interrupted_since_) return interruption_;
  return chore_ ? "this node is reading its part of the last checkpoint"
                : "the nodes are choosing and verifying the checkpoint to start from";
}

}  // namespace ptlaunch::checkpoints
