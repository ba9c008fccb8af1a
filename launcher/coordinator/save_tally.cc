#include "launcher/coordinator/save_tally.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "lib/job/checkpoint_text.h"

namespace ptlaunch::coordinator {

void SaveTally::TakeReport(AgentId id, const v1::Holdings& holdings) {
  if (error_.empty()) error_ = holdings.error();
  wanted_on_disk_ = std::max(wanted_on_disk_, holdings.wanted_on_disk());
  waited_ms_ = std::max(waited_ms_, holdings.waited_ms());
  if (holdings.has_begun()) NoteSave(holdings.begun(), holdings.begun_by());
  // A new coordinator has not heard of the save before that one.
  for (const v1::Share& share : holdings.shares()) {
    if (share.checkpoint().generation() == holdings.generation())
      NoteSave(share.checkpoint(), share.first_rank());
  }
  Update(id, {holdings.replicated(),
              {holdings.saves(), !holdings.slowest_has_exited(), holdings.slowest_rank()}});
  if (std::ssize(members_) < node_count_ || !error_.empty()) return;
  const auto save = saves_.find(*replicated_.begin());
  if (save == saves_.end()) return;
  safe_ = save->second.checkpoint;
  saves_.erase(saves_.begin(), std::next(save));
}

void SaveTally::NoteGone(AgentId id) {
  const auto member = members_.find(id);
  if (member == members_.end()) return;
  const auto [replicated, position] = member->second;
  Update(id, {replicated, {replicated, false, std::get<int>(position)}});
}

void SaveTally::NoteSave(const v1::Checkpoint& checkpoint, int rank) {
  if (safe_ && checkpoint.serial() <= safe_->serial()) return;
  const Save& first = saves_.try_emplace(checkpoint.serial(), checkpoint, rank).first->second;
  if (first.checkpoint.step() != checkpoint.step() && error_.empty())
    error_ = DescribeUnequalSteps(rank, checkpoint.step(), first.rank, first.checkpoint.step());
}

void SaveTally::Update(AgentId id, const Member& member) {
  if (const auto before = members_.find(id); before != members_.end()) {
    replicated_.erase(replicated_.find(before->second.replicated));
    positions_.erase(positions_.find(before->second.position));
  }
  members_[id] = member;
  replicated_.insert(member.replicated);
  positions_.insert(member.position);
}

std::optional<int> SaveTally::laggard() const {
  if (positions_.empty()) return std::nullopt;
  const auto [saves, is_alive, rank] = *positions_.begin();
  return saves_.upper_bound(saves) == saves_.end() ? std::nullopt : std::optional(rank);
}

std::string SaveTally::DescribeExit(bool all_exited) const {
  if (!laggard()) return "";
  const auto [saves, is_alive, rank] = *positions_.begin();
  if (is_alive && !all_exited) return "";
  return absl::StrCat("rank ", rank, " has exited without saving step ",
                      saves_.upper_bound(saves)->second.checkpoint.step(),
                      "; every rank must save the same steps");
}

}  // namespace ptlaunch::coordinator
