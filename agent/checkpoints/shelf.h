// Which share each of a node's bins holds, and which bin a new share may overwrite.
//
// New memory costs many times more than a copy, so bins are reused. Each range of ranks gets two:
// one for the safe checkpoint and one for the next. A third is added only if a slow write to disk
// holds on to an older checkpoint.
#ifndef PTLAUNCH_AGENT_CHECKPOINTS_SHELF_H_
#define PTLAUNCH_AGENT_CHECKPOINTS_SHELF_H_

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "agent/checkpoints/effects.h"

namespace ptlaunch::checkpoints {

class Shelf {
 public:
  static constexpr int kMostBinsForRanks = 3;

  // Finds only a share that has its checksums.
  std::optional<BinId> Find(const v1::Checkpoint& checkpoint, int first_rank) const;
  const v1::Share& share(BinId bin) const { return bins_.at(bin).share; }
  // The bins whose shares have their checksums, oldest first.
  std::vector<BinId> Sealed() const;

  // Takes a bin to fill with this share. Unset if all bins that the ranks may have are needed.
  std::optional<BinId> Claim(const v1::Share& share);
  void Seal(BinId bin, const v1::Share& share) { Set(bin, State::kSealed).share = share; }
  void Empty(BinId bin) { Set(bin, State::kEmpty); }
  void Pin(BinId bin) { ++bins_.at(bin).pins; }
  void Unpin(BinId bin) { --bins_.at(bin).pins; }

  // Every checkpoint that is older than the safe one may be overwritten.
  const std::optional<v1::Checkpoint>& safe() const { return safe_; }
  void RaiseSafe(const v1::Checkpoint& checkpoint);
  // The generation starts from `start`, or from nothing. What earlier generations saved after
  // that can no longer be restored.
  void StartFrom(const std::optional<v1::Checkpoint>& start, int64_t generation);

 private:
  enum class State : uint8_t { kEmpty, kFilling, kSealed };
  struct Bin {
    State state = State::kEmpty;
    // An empty bin keeps its last share, to show whose memory it is.
    v1::Share share;
    int pins = 0;
  };

  Bin& Set(BinId bin, State state);
  bool IsFree(const Bin& bin) const;
  bool IsAbandoned(const v1::Checkpoint& checkpoint) const;

  std::map<BinId, Bin> bins_;
  std::optional<v1::Checkpoint> safe_;
  // Of the latest call to StartFrom().
  std::optional<v1::Checkpoint> start_;
  int64_t start_generation_ = 0;
};

}  // namespace ptlaunch::checkpoints

#endif  // PTLAUNCH_AGENT_CHECKPOINTS_SHELF_H_
