#include "launcher/coordinator/restore_choice.h"

#include <algorithm>
#include <ranges>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "lib/job/capabilities.h"
#include "lib/job/checkpoint_order.h"
#include "lib/job/checkpoint_text.h"
#include "lib/job/guards.h"
#include "lib/text/text.h"

namespace ptlaunch::coordinator {
namespace {

using v1::Restore;

auto Members(const Roster& roster) {
  return roster.nodes() | std::views::values |
         std::views::filter([](const Node& node) { return node.member_rank.has_value(); });
}

std::string FactsOf(const v1::Holdings& holdings) {
  v1::Holdings facts;
  *facts.mutable_shares() = holdings.shares();
  *facts.mutable_misses() = holdings.misses();
  *facts.mutable_disk_steps() = holdings.disk_steps();
  return facts.SerializeAsString();
}

bool HasVerified(const Node& node, const v1::Checkpoint& checkpoint) {
  return node.state.holdings().has_verified() && Same(node.state.holdings().verified(), checkpoint);
}

// Whether the checkpoint's shares are the members' ranks.
bool Fits(const CatalogEntry& entry, const Roster& roster, const Generation& generation) {
  return entry.checkpoint.world_size() == generation.shared().world_size() &&
         std::ranges::all_of(Members(roster), [&](const Node& node) {
           const Generation::Member& member = generation.member(node.id());
           const auto share = entry.shares.find(member.ticket.base_rank());
           return share != entry.shares.end() && share->second.count == member.nproc;
         });
}

// For each member that lacks its share, a node that holds the share. Unset if a member has none
// left to try.
std::optional<std::map<AgentId, AgentId>> FindSources(const CatalogEntry& entry,
                                                      const Roster& roster,
                                                      const Generation& generation) {
  std::map<AgentId, AgentId> sources;
  for (const Node& node : Members(roster)) {
    const auto& holders = entry.shares.at(generation.member(node.id()).ticket.base_rank()).holders;
    if (std::ranges::contains(holders, &node)) continue;
    const auto untried = std::ranges::find_if(holders, [&](const Node* holder) {
      return std::ranges::none_of(node.state.holdings().misses(), [&](const auto& miss) {
        return Same(miss.checkpoint(), entry.checkpoint) &&
               miss.key() == holder->state.holdings().key();
      });
    });
    if (untried == holders.end()) return std::nullopt;
    sources[node.id()] = (*untried)->id();
  }
  return sources;
}

// Files that have replaced damaged ones get another serial, so that members verify them anew.
v1::Checkpoint OnDisk(int64_t step, const std::set<int64_t>& replaced) {
  v1::Checkpoint checkpoint;
  checkpoint.set_step(step);
  checkpoint.set_serial(replaced.contains(step) ? 1 : 0);
  return checkpoint;
}

// The steps in the folder, and for each whether no member has found fault with it.
std::map<int64_t, bool> DiskSteps(const Roster& roster, const DiskOrders& disk,
                                  const std::set<int64_t>& replaced) {
  std::map<int64_t, bool> steps;
  if (disk.step()) steps[*disk.step()] = true;
  for (const Node& node : Members(roster)) {
    for (const int64_t step : node.state.holdings().disk_steps()) steps.try_emplace(step, true);
    for (const v1::Holdings::Miss& miss : node.state.holdings().misses()) {
      const int64_t step = miss.checkpoint().step();
      if (miss.has_checkpoint() && Same(miss.checkpoint(), OnDisk(step, replaced)))
        steps[step] = false;
    }
  }
  return steps;
}

// Names the first member's ranks for which no node holds the step.
std::string DescribeGap(const Roster& roster, const Generation& generation, int64_t step) {
  std::set<int> held;
  for (const auto& [id, node] : roster.nodes()) {
    for (const v1::Share& share : node.state.holdings().shares()) {
      if (share.checkpoint().step() == step) held.insert(share.first_rank());
    }
  }
  for (const Node& node : Members(roster)) {
    const Generation::Member& member = generation.member(node.id());
    if (!held.contains(member.ticket.base_rank()))
      return absl::StrCat(" (", DescribeRanks(member.ticket.base_rank(), member.nproc), ")");
  }
  return "";
}

// The first few reasons why members could not use a copy.
std::string DescribeMisses(const Roster& roster) {
  constexpr size_t kMostReasons = 3;
  std::vector<std::string_view> reasons;
  for (const Node& node : Members(roster)) {
    for (const v1::Holdings::Miss& miss : node.state.holdings().misses()) {
      if (reasons.size() < kMostReasons && !std::ranges::contains(reasons, miss.reason()))
        reasons.push_back(miss.reason());
    }
  }
  return absl::StrJoin(reasons, "; ");
}

}  // namespace

void RestoreChoice::TakeReport(const Node& node, const Generation& generation) {
  if (IsFinal(restore_)) return;
  const v1::Holdings& holdings = node.state.holdings();
  if (node.member_rank && !Can(node.state.node(), v1::CHECKPOINTS)) {
    return Fail(absl::StrCat("ptlaunch on ", node.state.node().hostname(),
                             " is too old to keep checkpoints"));
  }
  const std::string facts = FactsOf(holdings);
  must_choose_ |= std::exchange(facts_[node.id()], facts) != facts;
  if (!node.member_rank || holdings.generation() != generation.number()) return;
  // The coordinator before this one has decided, and workers may have loaded its choice.
  if (IsFinal(holdings.restore())) {
    restore_ = holdings.restore();
    has_news_ = true;
  }
  if (holdings.has_listed()) listed_.insert(node.id());
  verified_.erase(node.id());
  if (HasVerified(node, restore_.checkpoint())) verified_.insert(node.id());
}

void RestoreChoice::Forget(AgentId id) {
  must_choose_ |= facts_.erase(id) > 0;
  listed_.erase(id);
}

bool RestoreChoice::Advance(absl::Duration now, const Roster& roster, const Generation& generation,
                            std::optional<int64_t> safe_step, DiskOrders& disk) {
  if (!IsFinal(restore_) && std::ssize(listed_) == generation.size()) {
    if (must_choose_ && !disk.is_awaited())
      must_choose_ = !Choose(now, roster, generation, safe_step, disk);
    const bool all_have_it =
        std::ssize(verified_) == generation.size() || !IsOn(Guard::kAllVerifyBeforeAnyRestores);
    if (!must_choose_ && restore_.stage() == Restore::PROPOSED && all_have_it) Confirm(roster);
  }
  return std::exchange(has_news_, false);
}

bool RestoreChoice::Choose(absl::Duration now, const Roster& roster, const Generation& generation,
                           std::optional<int64_t> safe_step, DiskOrders& disk) {
  const std::map<int64_t, bool> on_disk = DiskSteps(roster, disk, replaced_);
  std::optional<int64_t> disk_step;
  for (const auto& [step, is_sound] : on_disk) disk_step = is_sound ? step : disk_step;
  for (const CatalogEntry& entry : WholeCheckpoints(roster)) {
    const v1::Checkpoint& checkpoint = entry.checkpoint;
    if (disk_step > checkpoint.step()) break;
    if (Fits(entry, roster, generation)) {
      auto sources = FindSources(entry, roster, generation);
      if (!sources) continue;
      has_news_ |= std::exchange(sources_, *sources) != *sources;
      Propose(checkpoint, roster);
      return true;
    }
    // Workers divide a checkpoint anew only from its files.
    if (!disk.has_folder()) {
      Fail(absl::StrCat("step ", checkpoint.step(), " was saved in memory by ",
                        Count(checkpoint.world_size(), "rank"), ", and the job now has ",
                        Count(generation.shared().world_size(), "rank"), " on ",
                        Count(generation.size(), "node"),
                        "; a job that changes its size needs --checkpoint-dir"));
      return true;
    }
    const bool is_listed = on_disk.contains(checkpoint.step());
    const bool is_damaged = is_listed && !on_disk.at(checkpoint.step());
    // A script may save one step twice, so the folder may hold the earlier of the two.
    if (is_listed && !is_damaged && !disk.Lacks(checkpoint)) break;
    if (disk.Move(now, entry, is_damaged)) return false;
    if (is_damaged && disk.error().empty() && replaced_.insert(checkpoint.step()).second) {
      disk_step = checkpoint.step();
      break;
    }
  }
  // A write that is under way may add, replace or prune a step.
  if (disk.AwaitOrder()) return false;
  if (disk_step) {
    Propose(OnDisk(*disk_step, replaced_), roster);
  } else if (const std::string misses = DescribeMisses(roster); !misses.empty()) {
    Fail("no checkpoint can be restored: " + misses);
  } else if (safe_step) {
    Fail(absl::StrCat("no checkpoint can be restored: step ", *safe_step,
                      " was saved, but every copy of a part of it has been lost or damaged",
                      DescribeGap(roster, generation, *safe_step),
                      disk.has_folder() ? ", and no step had reached the folder"
                                        : "; --checkpoint-dir keeps a copy on disk"));
  } else {
    restore_.set_stage(Restore::NOTHING_SAVED);
    has_news_ = true;
  }
  return true;
}

void RestoreChoice::Propose(const v1::Checkpoint& checkpoint, const Roster& roster) {
  if (restore_.stage() == Restore::PROPOSED && Same(restore_.checkpoint(), checkpoint)) return;
  restore_.set_stage(Restore::PROPOSED);
  *restore_.mutable_checkpoint() = checkpoint;
  has_news_ = true;
  verified_.clear();
  for (const Node& node : Members(roster)) {
    if (HasVerified(node, checkpoint)) verified_.insert(node.id());
  }
}

void RestoreChoice::Confirm(const Roster& roster) {
  restore_.set_stage(Restore::CONFIRMED);
  has_news_ = true;
  for (const Node& node : Members(roster)) {
    if (!node.state.holdings().has_fetched()) continue;
    if (restore_.fetchers() == 0) restore_.set_first_fetcher(node.state.node().hostname());
    restore_.set_fetchers(restore_.fetchers() + 1);
  }
}

void RestoreChoice::Fail(const std::string& error) {
  restore_.set_stage(Restore::FAILED);
  restore_.set_error(error);
  has_news_ = true;
}

std::optional<AgentId> RestoreChoice::SourceFor(AgentId member) const {
  const auto source = sources_.find(member);
  return source == sources_.end() ? std::nullopt : std::optional(source->second);
}

}  // namespace ptlaunch::coordinator
