#include "launcher/coordinator/checkpoints.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "launcher/coordinator/placement.h"
#include "lib/job/checkpoint_order.h"

namespace ptlaunch::coordinator {
namespace {

// Workers that are stopped usually end at once, and one write of their last save is then enough.
// If they take longer than this, they may use up the grace period, so the write begins without
// them.
constexpr absl::Duration kQuickStop = absl::Seconds(2);

v1::DataPort DataPortOf(const Node& node, const Node& caller) {
  v1::DataPort port;
  port.set_hostname(node.state.node().hostname());
  const std::string_view address = AddressFromOutside(node.state.route());
  port.set_address(address.empty() ? caller.state.route().coordinator_address() : address);
  port.set_port(node.state.holdings().port());
  port.set_key(node.state.holdings().key());
  return port;
}

}  // namespace

void Checkpoints::TakeReport(absl::Duration now, const Node& node, const Generation* generation) {
  const v1::Holdings& holdings = node.state.holdings();
  are_used_ |= node.state.has_holdings();
  if (!are_used_) return;
  replicas_ = std::max(replicas_, holdings.replicas());
  if (holdings.has_safe_step() && !safe_step_) safe_step_ = holdings.safe_step();
  disk_.TakeReport(now, node);
  if (round_ && generation != nullptr && generation->number() == round_->number)
    TakeIntoRound(node, *generation);
}

void Checkpoints::TakeIntoRound(const Node& node, const Generation& generation) {
  round_->choice.TakeReport(node, generation);
  if (!node.state.has_holdings()) return;
  if (!node.member_rank) {
    round_->must_choose_targets |= round_->spare_ports.insert(node.id()).second;
  } else if (node.state.holdings().generation() == round_->number) {
    round_->member_ports.insert(node.id());
    round_->tally.TakeReport(node.id(), node.state.holdings());
  }
}

void Checkpoints::Forget(const Node& node) {
  disk_.Forget(node.id());
  if (!round_) return;
  round_->choice.Forget(node.id());
  round_->tally.NoteGone(node.id());
  round_->member_ports.erase(node.id());
  round_->must_choose_targets |= round_->spare_ports.erase(node.id()) > 0;
}

bool Checkpoints::Advance(absl::Duration now, const Roster& roster, const Generation& generation,
                          bool may_be_last) {
  if (generation.shared().checks_pairs()) {
    round_.reset();
    return disk_.TakeNews();
  }
  bool has_news = !round_ || round_->number != generation.number();
  if (has_news) {
    round_.emplace(generation);
    disk_.BeginGeneration();
    for (const auto& [id, node] : roster.nodes()) TakeIntoRound(node, generation);
  }
  has_news |= round_->choice.Advance(now, roster, generation, safe_step_, disk_);
  has_news |= UpdateSafe();
  has_news |= UpdateError(generation);
  has_news |= UpdateTargets(roster, generation);
  if (may_be_last && !round_->last_since) round_->last_since = now;
  if (generation.all_ended()) {
    round_->ended_since = round_->ended_since.value_or(now);
    const bool is_done = may_be_last ? Flush(now, roster) : SaveSharesOfLeavers(now, roster);
    round_->is_flushed = is_done && may_be_last;
    // A disk that hangs must not hold up the news of a failure, or a user's stop.
    const bool is_stopped = generation.stage() == Generation::Stage::kStopping;
    round_->keeps_generation = !is_done && (!is_stopped || now - *round_->ended_since < patience_);
  } else {
    WriteIfDue(now, roster);
  }
  return disk_.TakeNews() || has_news;
}

bool Checkpoints::UpdateSafe() {
  std::optional<v1::Checkpoint> safe = round_->tally.safe();
  const v1::Restore& restore = round_->choice.restore();
  if (!safe && restore.stage() == v1::Restore::CONFIRMED) safe = restore.checkpoint();
  if (!safe || (round_->safe && Same(*round_->safe, *safe))) return false;
  if (IsOnDisk(*safe)) disk_.NoteRestored(*safe, round_->number);
  round_->safe = safe;
  safe_step_ = safe->step();
  return true;
}

bool Checkpoints::UpdateError(const Generation& generation) {
  std::string error = round_->tally.error();
  // While a culprit is being sought, a rank that raised this error could be mistaken for one.
  if (error.empty() && !generation.holds())
    error = round_->tally.DescribeExit(generation.all_ended());
  return std::exchange(round_->error, error) != error;
}

bool Checkpoints::UpdateTargets(const Roster& roster, const Generation& generation) {
  if (std::ssize(round_->member_ports) < generation.size() ||
      !std::exchange(round_->must_choose_targets, false))
    return false;
  std::map<int, const v1::Node*> by_rank;
  std::vector<const v1::Node*> spares;
  for (const auto& [id, node] : roster.nodes()) {
    if (node.member_rank) by_rank[*node.member_rank] = &node.state.node();
    if (round_->spare_ports.contains(id) && node.fit) spares.push_back(&node.state.node());
  }
  std::vector<const v1::Node*> members;
  members.reserve(by_rank.size());
  for (const auto& [rank, member] : by_rank) members.push_back(member);
  const ReplicaTargets targets = ChooseTargets(std::move(members), spares, replicas_);
  return std::exchange(round_->targets, targets) != targets;
}

void Checkpoints::WriteIfDue(absl::Duration now, const Roster& roster) {
  const std::optional<v1::Checkpoint>& safe = round_->safe;
  if (!disk_.has_folder() || disk_.is_busy() || !safe || !disk_.Lacks(*safe)) return;
  const int64_t serial = safe->generation() == round_->number ? safe->serial() : 0;
  const bool is_awaited = serial + 1 == round_->tally.wanted_on_disk();
  const bool is_urgent = round_->last_since && now - *round_->last_since >= kQuickStop;
  if (!is_awaited && !is_urgent && !disk_.IntervalIsOver(now)) return;
  for (const CatalogEntry& entry : WholeCheckpoints(roster)) {
    if (Same(entry.checkpoint, *safe)) disk_.Order(now, entry);
  }
}

bool Checkpoints::Flush(absl::Duration now, const Roster& roster) {
  if (!disk_.has_folder()) return SaveSharesOfLeavers(now, roster);
  if (disk_.is_busy()) return false;
  for (const auto& [id, node] : roster.nodes()) {
    const v1::Holdings& holdings = node.state.holdings();
    if (node.member_rank && holdings.sealed() < holdings.saves()) return false;
  }
  const std::vector<CatalogEntry> whole = WholeCheckpoints(roster);
  if (whole.empty() || (!disk_.Lacks(whole.front().checkpoint) && disk_.error().empty()))
    return true;
  return !disk_.Move(now, whole.front());
}

// A node that leaves takes its memory with it.
bool Checkpoints::SaveSharesOfLeavers(absl::Duration now, const Roster& roster) {
  bool lacks_replica = false;
  for (const auto& [id, node] : roster.nodes()) {
    const v1::Holdings& holdings = node.state.holdings();
    if (!node.member_rank || !node.state.has_leaving()) continue;
    const bool has_target = !PlanFor(node, roster).targets().empty();
    lacks_replica |= !has_target;
    if (has_target && holdings.error().empty() && holdings.replicated() < holdings.saves())
      return false;
  }
  return !lacks_replica || !disk_.has_folder() || Flush(now, roster);
}

std::string Checkpoints::DescribeLoss() const {
  if (!round_) return "";
  // A generation that has saved nothing may have restored a step that is still only in memory.
  const auto newest = round_->tally.newest() ? round_->tally.newest() : round_->safe;
  if (!newest || IsOnDisk(*newest)) return "";
  if (disk_.has_folder() && !disk_.Lacks(*newest)) return disk_.error();
  if (!round_->error.empty() || !disk_.has_folder()) return round_->error;
  return absl::StrCat("step ", newest->step(),
                      round_->is_flushed
                          ? " has no sound copy of one of its parts"
                          : " was still being written to disk when the job was stopped");
}

v1::CheckpointPlan Checkpoints::PlanFor(const Node& node, const Roster& roster) const {
  v1::CheckpointPlan plan;
  disk_.CopyTo(node.id(), plan);
  if (!round_) return plan;
  plan.set_generation(round_->number);
  *plan.mutable_restore() = round_->choice.restore();
  if (const auto id = round_->choice.SourceFor(node.id()); id && roster.Find(*id) != nullptr)
    *plan.mutable_source() = DataPortOf(*roster.Find(*id), node);
  if (round_->targets && round_->targets->contains(node.id())) {
    plan.set_has_targets(true);
    for (const AgentId id : round_->targets->at(node.id())) {
      if (const Node* target = roster.Find(id)) *plan.add_targets() = DataPortOf(*target, node);
    }
  }
  if (round_->safe) *plan.mutable_safe() = *round_->safe;
  if (const auto laggard = round_->tally.laggard()) plan.set_laggard(*laggard);
  plan.set_error(round_->error);
  plan.set_is_flushed(round_->is_flushed);
  return plan;
}

v1::CheckpointSummary Checkpoints::Summary() const {
  v1::CheckpointSummary summary;
  if (safe_step_) summary.set_safe_step(*safe_step_);
  if (disk_.step()) summary.set_disk_step(*disk_.step());
  if (!round_) return summary;
  summary.set_waited_ms(round_->tally.waited_ms());
  if (round_->choice.restore().stage() == v1::Restore::CONFIRMED)
    *summary.mutable_restore() = round_->choice.restore();
  return summary;
}

}  // namespace ptlaunch::coordinator
