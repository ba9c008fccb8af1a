#include "agent/checkpoints/node_state.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "lib/job/checkpoint_text.h"

namespace ptlaunch::checkpoints {

const Chore& NodeState::Begin(Chore chore) {
  const ChoreId id{++chores_begun};
  chore.id = id;
  chore.generation = seat.generation;
  chore.safe = shelf.safe().value_or(v1::Checkpoint());
  if (chore.bin) shelf.Pin(*chore.bin);
  return chores[id] = std::move(chore);
}

ChoreId NodeState::Start(const Chore& chore) {
  const Chore& begun = Begin(chore);
  effects.emplace_back(begun);
  return begun.id;
}

bool NodeState::IsDoing(Chore::Kind kind) const {
  return std::ranges::any_of(chores, [&](const auto& entry) { return entry.second.kind == kind; });
}

v1::Share NodeState::OwnShareOf(const v1::Checkpoint& checkpoint) const {
  v1::Share share;
  *share.mutable_checkpoint() = checkpoint;
  share.set_first_rank(seat.first_rank);
  share.set_count(seat.count);
  return share;
}

std::string NodeState::DescribeCopy(const v1::Share& share) const {
  return absl::StrCat("the copy of step ", share.checkpoint().step(), " for ",
                      DescribeRanks(share.first_rank(), share.count()), " in the memory of ",
                      hostname);
}

}  // namespace ptlaunch::checkpoints
