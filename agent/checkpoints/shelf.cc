#include "agent/checkpoints/shelf.h"

#include <algorithm>
#include <tuple>

#include "lib/job/checkpoint_order.h"
#include "lib/job/guards.h"

namespace ptlaunch::checkpoints {

std::optional<BinId> Shelf::Find(const v1::Checkpoint& checkpoint, int first_rank) const {
  for (const BinId bin : Sealed()) {
    if (share(bin).first_rank() == first_rank && Same(share(bin).checkpoint(), checkpoint))
      return bin;
  }
  return std::nullopt;
}

std::vector<BinId> Shelf::Sealed() const {
  std::vector<BinId> sealed;
  for (const auto& [id, bin] : bins_) {
    if (bin.state == State::kSealed && !IsAbandoned(bin.share.checkpoint())) sealed.push_back(id);
  }
  std::ranges::sort(sealed, {}, [this](BinId id) { return KeyOf(share(id).checkpoint()); });
  return sealed;
}

bool Shelf::IsAbandoned(const v1::Checkpoint& checkpoint) const {
  return checkpoint.generation() < start_generation_ && (!start_ || Older(*start_, checkpoint));
}

bool Shelf::IsFree(const Bin& bin) const {
  if (bin.pins > 0 || bin.state == State::kFilling) return false;
  const v1::Checkpoint& checkpoint = bin.share.checkpoint();
  if (bin.state == State::kEmpty || IsAbandoned(checkpoint)) return true;
  return !IsOn(Guard::kKeepTheSafeCheckpoint) || (safe_ && Older(checkpoint, *safe_));
}

std::optional<BinId> Shelf::Claim(const v1::Share& share) {
  // The ranks' own bins come first. Another range's bin is taken only if it is left from an earlier
  // generation, since that range may have moved to another node.
  const auto cost = [&](const Bin& bin) {
    return std::tuple(bin.share.first_rank() != share.first_rank(), bin.state != State::kEmpty,
                      KeyOf(bin.share.checkpoint()));
  };
  std::optional<BinId> best;
  int own_bins = 0;
  for (const auto& [id, bin] : bins_) {
    const bool is_own = bin.share.first_rank() == share.first_rank();
    own_bins += static_cast<int>(is_own);
    const bool is_left_over = bin.share.checkpoint().generation() < share.checkpoint().generation();
    if (IsFree(bin) && (is_own || is_left_over) && (!best || cost(bin) < cost(bins_.at(*best))))
      best = id;
  }
  if (!best && own_bins < kMostBinsForRanks && bins_.size() < UINT8_MAX)
    best = static_cast<BinId>(bins_.size());
  if (best) bins_[*best] = {State::kFilling, share};
  return best;
}

Shelf::Bin& Shelf::Set(BinId bin, State state) {
  bins_.at(bin).state = state;
  return bins_.at(bin);
}

void Shelf::RaiseSafe(const v1::Checkpoint& checkpoint) {
  if (!IsAbandoned(checkpoint) && (!safe_ || Older(*safe_, checkpoint))) safe_ = checkpoint;
}

void Shelf::StartFrom(const std::optional<v1::Checkpoint>& start, int64_t generation) {
  for (auto& [id, bin] : bins_) {
    if (bin.state == State::kSealed && IsAbandoned(bin.share.checkpoint()))
      bin.state = State::kEmpty;
  }
  start_ = start;
  start_generation_ = generation;
  if (!safe_ || safe_->generation() < generation) safe_ = start;
}

}  // namespace ptlaunch::checkpoints
