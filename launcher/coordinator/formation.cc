#include "launcher/coordinator/formation.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "launcher/coordinator/placement.h"
#include "lib/job/guards.h"
#include "lib/text/text.h"

namespace ptlaunch::coordinator {
namespace {

// A hosting node cannot know whether it replaces a lost one. If it does, new nodes could fill the
// job before a survivor has dialled again, and start a second copy of the job beside the survivor's
// workers. Survivors stay only in a job that may restart, and new nodes that claim every static
// node rank are a resubmission. A daemon has a wait of its own, in Hub.
absl::Duration TimeForSurvivors(const Config& config) {
  constexpr absl::Duration kTimeToConnect = absl::Milliseconds(250);
  const v1::Settings& settings = config.settings;
  const bool may_have_survivors = config.host && settings.max_nodes() > 1 &&
                                  settings.max_restarts() > 0 && !settings.static_ranks();
  return may_have_survivors ? LongestDialPauseOfSurvivors(settings.max_nodes()) + kTimeToConnect
                            : absl::ZeroDuration();
}

}  // namespace

Formation::Formation(const Config& config)
    : config_(config),
      worker_store_(config.settings.worker_store()),
      earliest_new_run_(TimeForSurvivors(config)) {}

bool Formation::LastCallIsOver(absl::Duration now) {
  if (!last_call_) last_call_ = now + config_.timeouts.last_call;
  return now >= *last_call_;
}

bool Formation::IsDue(absl::Duration now, const Roster& roster, bool is_restart) {
  if (roster.version() == misfit_version_) return false;
  const Node* host = config_.host ? roster.Find(*config_.host) : nullptr;
  const int ready = roster.ready_count();
  if ((config_.host && (host == nullptr || !host->ready)) || ready < config_.settings.min_nodes()) {
    CancelLastCall();
    return false;
  }
  if (roster.lingering_count() > 0 && IsOn(Guard::kWaitForOlderWorkers)) return false;
  if (!is_restart && now < earliest_new_run_) return false;
  const bool survivors_are_back = is_restart && ready == roster.size();
  return ready >= config_.settings.max_nodes() || survivors_are_back || LastCallIsOver(now);
}

int Formation::Growth(absl::Duration now, const Roster& roster, int size, bool is_whole) {
  if (roster.version() == misfit_version_) return 0;
  const int room = config_.settings.max_nodes() - size;
  if (room == 0 || roster.ready_count() == 0 || !is_whole) {
    CancelLastCall();
    return 0;
  }
  if (roster.ready_count() < room && !LastCallIsOver(now)) return 0;
  const auto selection = Select(roster);
  const int added = selection ? static_cast<int>(selection->members.size()) - size : 0;
  if (added <= 0) misfit_version_ = roster.version();
  return std::max(added, 0);
}

topology::Result<Selection> Formation::Select(const Roster& roster) const {
  // The host goes first, then veterans, then the others in the order of their arrival.
  std::vector<std::tuple<bool, bool, uint64_t, const v1::AgentState*>> order;
  for (const auto& [id, node] : roster.nodes()) {
    if (node.ready || node.member_rank)
      order.emplace_back(id != config_.host, !veterans_.contains(id), node.arrival, &node.state);
  }
  std::ranges::sort(order);
  std::vector<const v1::AgentState*> candidates(order.size());
  std::ranges::transform(order, candidates.begin(),
                         [](const auto& row) { return std::get<3>(row); });
  return SelectMembers(config_.settings, std::move(candidates));
}

std::optional<Formation::Plan> Formation::Form(const Roster& roster, v1::Ticket shared) {
  const auto selection = Select(roster);
  if (!selection) {
    misfit_ = selection.error().text;
    misfit_version_ = roster.version();
    return std::nullopt;
  }
  shared.set_worker_store(worker_store_);
  shared.set_mics_intra_size(selection->mics_intra_size);
  shared.set_warning(selection->warning);
  Plan plan;
  std::set<std::string> addresses;
  for (v1::Ticket& ticket : MakeTickets(selection->members, shared)) {
    const v1::AgentState& state = *selection->members[ticket.node_rank()];
    const auto& interfaces = state.route().interface_addresses();
    addresses.insert(interfaces.begin(), interfaces.end());
    addresses.insert(roster.Find(IdOf(state))->peer_address);
    plan.members.emplace_back(IdOf(state), std::move(ticket));
  }
  plan.open_store.set_generation(shared.generation());
  plan.open_store.set_worker_store(worker_store_);
  plan.open_store.mutable_member_addresses()->Assign(addresses.begin(), addresses.end());
  return plan;
}

void Formation::SetVeteran(AgentId id, bool is_veteran) {
  if (is_veteran) {
    veterans_.insert(id);
  } else {
    veterans_.erase(id);
  }
}

v1::Directive Formation::WhatItWaitsFor(const Roster& roster) const {
  const v1::Settings& settings = config_.settings;
  if (const int missing = settings.min_nodes() - roster.ready_count(); missing > 0) {
    return WaitFor(absl::StrCat(missing, " of ", Count(settings.min_nodes(), "node")),
                   roster.DescribeMissing());
  }
  if (roster.version() == misfit_version_) return WaitFor("more nodes", misfit_);
  return WaitFor(
      absl::StrCat("up to ", Count(settings.max_nodes(), "node"), " until the last call"),
      roster.DescribeMissing());
}

}  // namespace ptlaunch::coordinator
