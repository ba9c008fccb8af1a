#include "launcher/coordinator/successors.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "launcher/coordinator/placement.h"
#include "launcher/coordinator/runs.h"
#include "lib/job/guards.h"

namespace ptlaunch::coordinator {
namespace {

using Successor = v1::Succession::Successor;

constexpr int kWanted = 3;
// With the lost successors.
constexpr int kMost = 8;

}  // namespace

Successors::Successors(const Config& config) : config_(config) {
  if (!config.inheritance) return;
  const v1::Succession& before = config.inheritance->succession;
  succession_.set_term(config.inheritance->term);
  unaccounted_ = before.present() + before.absent() - config.inheritance->proven_gone;
  bool is_later = false;
  for (const Successor& successor : before.successors()) {
    const AgentId id{successor.agent_id()};
    if (is_later) {
      *succession_.add_successors() = successor;
      absent_[id] = {config.timeouts.coordinator_away};
      losses_.push_back(id);
      --unaccounted_;
    }
    is_later |= id == config.host;
  }
}

bool Successors::NoteJoined(const Node& node) {
  is_stale_ = true;
  const auto absence = absent_.find(node.id());
  if (absence == absent_.end()) {
    if (NewestTicket(node.state) != nullptr) --unaccounted_;
    return false;
  }
  const bool was_silent = absence->second.silent;
  Forget(node.id());
  in_doubt_ &= is_outnumbered();
  return was_silent;
}

void Successors::NoteGone(absl::Duration now, const Node& node, bool lost) {
  is_stale_ = true;
  if (!lost || node.state.has_leaving() || !config_.host || !IsOn(Guard::kRememberLostNodes))
    return;
  const bool is_successor = std::ranges::contains(
      succession_.successors(), std::to_underlying(node.id()), &Successor::agent_id);
  const Absence absence{.until = now + config_.timeouts.coordinator_away + node.lease(),
                        .silent = node.stream.has_value(),
                        .may_lead = is_successor && now - last_armed_ <= 2 * node.lease()};
  Forget(node.id());
  absent_[node.id()] = absence;
  losses_.push_back(node.id());
  silent_count_ += static_cast<int>(absence.silent);
  leader_count_ += static_cast<int>(absence.may_lead);
}

void Successors::Forget(AgentId id) {
  const auto entry = absent_.extract(id);
  if (!entry) return;
  silent_count_ -= static_cast<int>(entry.mapped().silent);
  leader_count_ -= static_cast<int>(entry.mapped().may_lead);
  is_stale_ = true;
}

bool Successors::Update(absl::Duration now, const Roster& roster, bool may_restart,
                        bool may_succeed) {
  in_doubt_ |= is_outnumbered() && roster.size() < config_.settings.min_nodes();
  while (!losses_.empty()) {
    const auto oldest = absent_.find(losses_.front());
    if (oldest != absent_.end() && now < oldest->second.until) break;
    Forget(losses_.front());
    losses_.pop_front();
  }
  if (now >= config_.timeouts.coordinator_away) unaccounted_ = 0;
  const Node* host = config_.host ? roster.Find(*config_.host) : nullptr;
  if (host == nullptr || config_.settings.static_ranks() || said_goodbye()) return false;

  const auto essentials = [this] {
    uint64_t ids = 0;
    for (const Successor& successor : succession_.successors()) ids += successor.agent_id();
    return std::tuple(ids, succession_.on_loss(), succession_.on_new_node(),
                      succession_.on_silence(), all_can_follow_);
  };
  const auto before = essentials();
  all_can_follow_ = roster.all_can_follow();
  if (std::exchange(is_stale_, false)) {
    succession_.set_hostname(host->state.node().hostname());
    FillList(roster);
  }
  const int min_nodes = config_.settings.min_nodes();
  succession_.set_present(roster.size());
  succession_.set_absent(static_cast<int>(absent_.size()) + std::max(unaccounted_, 0));
  succession_.set_on_loss(may_succeed && roster.fit_count() - (host->fit ? 1 : 0) >= min_nodes);
  // A node that reclaims the job would not know that the job may be running elsewhere.
  succession_.set_on_new_node(may_restart && !succession_.on_loss() && !in_doubt_ &&
                              !is_outnumbered());
  succession_.set_on_silence(2 * min_nodes > succession_.present() + succession_.absent() ||
                             !IsOn(Guard::kSilenceNeedsMajority));
  if (succession_.on_loss() && succession_.on_silence() && all_can_follow_) last_armed_ = now;
  if (host->member_rank) succession_.set_node_rank(*host->member_rank);
  return essentials() != before;
}

void Successors::FillList(const Roster& roster) {
  auto& list = *succession_.mutable_successors();
  list.erase(std::remove_if(list.begin(), list.end(),
                            [&](const Successor& successor) {
                              const AgentId id{successor.agent_id()};
                              return roster.Find(id) == nullptr && !absent_.contains(id);
                            }),
             list.end());
  auto present = std::ranges::count_if(list, [&](const Successor& each) {
    return roster.Find(AgentId{each.agent_id()}) != nullptr;
  });
  if (present >= kWanted) return;
  // A node on the hosting node's machine would be lost with it. A spare goes ahead of a member,
  // since the spare also takes the lost node's ranks.
  std::vector<std::tuple<bool, bool, uint64_t, const Node*>> candidates;
  for (const auto& [id, node] : roster.nodes()) {
    if (id == config_.host || !node.sound || !node.can_follow ||
        std::ranges::contains(list, std::to_underlying(id), &Successor::agent_id))
      continue;
    candidates.emplace_back(node.state.node().hostname() == succession_.hostname(),
                            node.member_rank.has_value(), node.arrival, &node);
  }
  std::ranges::sort(candidates);
  for (const auto& candidate : candidates) {
    if (present++ >= kWanted || list.size() == kMost) break;
    const v1::AgentState& state = std::get<const Node*>(candidate)->state;
    Successor& successor = *list.Add();
    successor.set_agent_id(state.node().agent_id());
    successor.mutable_place()->set_address(AddressFromOutside(state.route()));
    successor.mutable_place()->set_port(state.node().standby_port());
  }
}

void Successors::SayGoodbye(const v1::Ticket& last, int restarts_used) {
  *succession_.mutable_goodbye()->mutable_last() = last;
  succession_.mutable_goodbye()->set_restarts_used(restarts_used);
}

std::optional<v1::Succession> Successors::For(const Node& node) const {
  if (succession_.successors().empty() || !all_can_follow_) return std::nullopt;
  v1::Succession copy = succession_;
  // A successor on the coordinator's machine is reached where the coordinator is.
  for (Successor& successor : *copy.mutable_successors()) {
    if (successor.place().address().empty())
      successor.mutable_place()->set_address(node.state.route().coordinator_address());
  }
  return copy;
}

bool Successors::CanHandOver(const Roster& roster) const {
  if (!all_can_follow_) return false;
  for (const Successor& successor : succession_.successors()) {
    const AgentId id{successor.agent_id()};
    if (const Node* node = roster.Find(id); node != nullptr && node->fit && node->stream)
      return true;
    const auto absence = absent_.find(id);
    if (absence != absent_.end() && absence->second.silent && !succession_.on_silence())
      return false;
  }
  return false;
}

bool Successors::is_outnumbered() const {
  return leader_count_ > 0 && silent_count_ > 0 &&
         std::ssize(absent_) >= config_.settings.min_nodes();
}

}  // namespace ptlaunch::coordinator
