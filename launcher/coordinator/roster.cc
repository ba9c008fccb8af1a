#include "launcher/coordinator/roster.h"

#include <algorithm>
#include <ranges>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "lib/failure/cause.h"
#include "lib/text/text.h"

namespace ptlaunch::coordinator {
namespace {

constexpr int kMostNames = 8;

std::string JoinNames(const std::vector<std::string>& names, size_t total) {
  return absl::StrCat(
      absl::StrJoin(names, ", "),
      total > names.size() ? absl::StrCat(" and ", total - names.size(), " more") : "");
}

}  // namespace

std::string Node::Name() const {
  const v1::Node& node = state.node();
  if (!member_rank && !state.settings().static_ranks()) return node.hostname();
  return absl::StrCat("node rank ", member_rank.value_or(node.node_rank()), " (", node.hostname(),
                      ")");
}

v1::Cause Node::LossAt(absl::Duration now) const {
  const std::string how =
      stream ? "silent for " + InSeconds(absl::Floor(now - heard, absl::Seconds(1)))
             : "its connection closed";
  v1::Cause cause = MakeCause(v1::Cause::NODE_LOST, absl::StrCat(Name(), " was lost: ", how));
  cause.set_hostname(state.node().hostname());
  return cause;
}

void Node::Keep(const v1::AgentState& received) {
  if (received.offers().empty() && received.stacks().empty() && received.arrivals().empty() &&
      !received.has_pace() && !received.has_ledger() && !received.failure().has_evidence() &&
      !received.verdict().has_cause()) {
    state = received;
    return;
  }
  // A message keeps the memory of fields that were cleared, so they are cleared in a passing copy.
  v1::AgentState slim = received;
  slim.clear_offers();
  slim.clear_stacks();
  slim.clear_records();
  slim.clear_arrivals();
  slim.clear_pace();
  slim.clear_ledger();
  if (slim.has_failure()) slim.mutable_failure()->clear_evidence();
  if (slim.has_verdict()) slim.mutable_verdict()->clear_cause();
  state.CopyFrom(slim);
}

Roster::Roster(const v1::Settings& settings) : static_ranks_(settings.static_ranks()) {
  for (int rank = 0; static_ranks_ && rank < settings.max_nodes(); ++rank) {
    vacant_ranks_.try_emplace(vacant_ranks_.end(), rank);
  }
}

Node* Roster::Find(AgentId id) { return const_cast<Node*>(std::as_const(*this).Find(id)); }

const Node* Roster::Find(AgentId id) const {
  const auto entry = nodes_.find(id);
  return entry == nodes_.end() ? nullptr : &entry->second;
}

Node* Roster::FindByStream(StreamId stream) {
  const auto entry = by_stream_.find(stream);
  return entry == by_stream_.end() ? nullptr : Find(entry->second);
}

std::optional<AgentId> Roster::HolderOf(int static_rank) const {
  const auto entry = by_static_rank_.find(static_rank);
  return entry == by_static_rank_.end() ? std::nullopt : std::optional(entry->second);
}

std::vector<Node*> Roster::Where(const std::function<bool(const Node&)>& holds) {
  std::vector<Node*> found;
  for (auto& [id, node] : nodes_) {
    if (holds(node)) found.push_back(&node);
  }
  return found;
}

Node& Roster::Add(const v1::AgentState& state) {
  Node& node = nodes_[IdOf(state)];
  node.Keep(state);
  node.arrival = ++arrivals_;
  node.can_follow = state.node().standby_port() != 0;
  without_standby_ += static_cast<int>(!node.can_follow);
  if (state.node().takes_duty()) volunteers_[node.arrival] = node.id();
  if (static_ranks_) {
    node.displaced = !by_static_rank_.try_emplace(state.node().node_rank(), node.id()).second;
    vacant_ranks_.erase(state.node().node_rank());
  }
  if (state.node().hostname() == last_departed_) last_departed_.clear();
  return node;
}

void Roster::Remove(Node& node) {
  SetStream(node, std::nullopt);
  overdue_.erase(node.id());
  faulty_.erase(node.id());
  volunteers_.erase(node.arrival);
  without_standby_ -= static_cast<int>(!node.can_follow);
  fit_count_ -= static_cast<int>(node.fit);
  sound_count_ -= static_cast<int>(node.sound);
  left_unfit_ += static_cast<int>(!node.fit);
  verdict_count_ -= static_cast<int>(node.has_verdict);
  lingering_count_ -= static_cast<int>(node.lingering);
  leases_.erase({node.expires, node.id()});
  last_departed_ = node.state.node().hostname();
  if (static_ranks_ && !node.displaced) {
    by_static_rank_.erase(node.state.node().node_rank());
    vacant_ranks_[node.state.node().node_rank()] = last_departed_;
  }
  nodes_.erase(node.id());
}

void Roster::SetStream(Node& node, std::optional<StreamId> stream) {
  if (node.stream) by_stream_.erase(*node.stream);
  node.stream = stream;
  if (stream) by_stream_[*stream] = node.id();
  Recount(node);
}

void Roster::SetMember(Node& node, int node_rank) {
  node.member_rank = node_rank;
  Recount(node);
}

void Roster::ClearMembers() {
  for (auto& [id, node] : nodes_) {
    node.member_rank.reset();
    Recount(node);
  }
}

void Roster::SetDraining(Node& node) {
  node.draining = true;
  Recount(node);
}

void Roster::SetHasVerdict(Node& node) {
  if (!std::exchange(node.has_verdict, true)) ++verdict_count_;
}

void Roster::SetLease(Node& node, absl::Duration expires) {
  leases_.erase({node.expires, node.id()});
  node.expires = expires;
  leases_.emplace(expires, node.id());
}

void Roster::RenewLease(Node& node, absl::Duration expires) {
  SetLease(node, expires);
  overdue_.erase(node.id());
}

Node* Roster::FindExpired(absl::Duration now) {
  return !leases_.empty() && leases_.begin()->first <= now ? Find(leases_.begin()->second)
                                                           : nullptr;
}

void Roster::KeepOverdue(Node& node, absl::Duration until) {
  SetLease(node, until);
  overdue_.insert(node.id());
}

void Roster::ExpireOverdue(absl::Duration now) {
  for (const AgentId id : std::exchange(overdue_, {})) SetLease(*Find(id), now);
}

void Roster::Recount(Node& node) {
  const v1::Health::Grade grade = node.state.health().grade();
  const bool fit = !node.state.has_leaving() && !node.draining && grade < v1::Health::UNFIT;
  const bool sound = fit && grade < v1::Health::FAULTY;
  fit_count_ += static_cast<int>(fit) - static_cast<int>(std::exchange(node.fit, fit));
  sound_count_ += static_cast<int>(sound) - static_cast<int>(std::exchange(node.sound, sound));
  if (fit && !sound) {
    faulty_.insert(node.id());
  } else {
    faulty_.erase(node.id());
  }
  const bool ready =
      fit && node.stream && !node.member_rank && !node.state.busy() && !node.displaced;
  ready_count_ += static_cast<int>(ready) - static_cast<int>(node.ready);
  if (ready != node.ready) ++version_;
  node.ready = ready;
  const bool lingering = node.state.busy() && !node.member_rank;
  lingering_count_ += static_cast<int>(lingering) - static_cast<int>(node.lingering);
  node.lingering = lingering;
}

std::string Roster::DescribeMissing() const {
  std::vector<std::string> names;
  if (static_ranks_) {
    if (vacant_ranks_.empty()) return "all have joined, but not all are ready to start";
    for (const auto& [rank, hostname] : vacant_ranks_ | std::views::take(kMostNames)) {
      names.push_back(hostname.empty() ? absl::StrCat(rank)
                                       : absl::StrCat(rank, " (", hostname, ")"));
    }
    return absl::StrCat("missing node rank", names.size() == 1 ? " " : "s ",
                        JoinNames(names, vacant_ranks_.size()));
  }
  for (const auto& [id, node] : nodes_ | std::views::take(kMostNames)) {
    names.push_back(node.state.node().hostname());
  }
  std::ranges::sort(names, NaturalLess);
  return absl::StrCat("joined so far: ", JoinNames(names, nodes_.size()),
                      last_departed_.empty() ? "" : "; gone: ", last_departed_);
}

}  // namespace ptlaunch::coordinator
