#include "launcher/coordinator/formation.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "launcher/coordinator/placement.h"
#include "lib/job/capabilities.h"
#include "lib/job/guards.h"
#include "lib/text/text.h"

namespace ptlaunch::coordinator {
namespace {

constexpr absl::Duration kTimeToFollow = absl::Seconds(3);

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

bool IsLastResort(const Node& node, const Ledger& ledger) {
  return node.state.has_health() || !ledger.Trusts(node.state.node().hostname());
}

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
  // A hosting node that is unfit serves the job without being a member.
  const bool awaits_host =
      config_.host && (host == nullptr || host->draining || host->state.has_leaving() ||
                       (!host->ready && host->fit));
  if (awaits_host || ready < config_.settings.min_nodes()) {
    CancelLastCall();
    return false;
  }
  if (roster.lingering_count() > 0 && IsOn(Guard::kWaitForOlderWorkers)) return false;
  if (!is_restart && now < earliest_new_run_) return false;
  // The nodes reach a successor one by one, and the first of them must not start a smaller job.
  if (config_.inheritance && now < kTimeToFollow &&
      roster.size() < config_.inheritance->succession.present() - 1)
    return false;
  const bool survivors_are_back = is_restart && ready == roster.fit_count();
  const int most = config_.settings.max_nodes();
  const bool all_have_come = config_.total_nodes > 0 && ready == roster.fit_count() &&
                             ready + roster.unfit_so_far() >= config_.total_nodes;
  return ready >= most || all_have_come || survivors_are_back || LastCallIsOver(now);
}

int Formation::Growth(absl::Duration now, const Roster& roster, const Ledger& ledger, int size,
                      bool is_whole) {
  if (roster.version() == misfit_version_) return 0;
  const int room = config_.settings.max_nodes() - size;
  if (room == 0 || roster.ready_count() == 0 || !is_whole) {
    CancelLastCall();
    return 0;
  }
  if (roster.ready_count() < room && !LastCallIsOver(now)) return 0;
  const auto selection = Select(roster, ledger);
  const int added = selection ? static_cast<int>(selection->members.size()) - size : 0;
  if (added <= 0) misfit_version_ = roster.version();
  return std::max(added, 0);
}

topology::Result<Selection> Formation::Select(const Roster& roster, const Ledger& ledger) const {
  // Nodes that the job does not trust go last. Apart from that, the hosting node goes first, then
  // the last generation's members, and then the others in the order of their arrival.
  std::vector<std::tuple<int, bool, bool, uint64_t, const v1::AgentState*>> order;
  for (const auto& [id, node] : roster.nodes()) {
    if (!node.ready && !node.member_rank) continue;
    const bool is_member = seating_.RankOf(id).has_value();
    // A hosting node that has been a spare must not push a member out.
    const bool leads = id == config_.host && (is_member || seating_.hosts().empty());
    order.emplace_back(ledger.DoubtIn(node.state.node().hostname()) + node.state.health().grade(),
                       !leads, !is_member, id == config_.host ? 0 : node.arrival, &node.state);
  }
  std::ranges::sort(order);
  std::vector<const v1::AgentState*> candidates(order.size());
  std::ranges::transform(order, candidates.begin(),
                         [](const auto& row) { return std::get<4>(row); });
  // Static node ranks are the user's to give.
  if (config_.settings.static_ranks())
    return SelectMembers(config_.settings, std::move(candidates), Seating());
  // A job with a range of sizes shrinks, before a bad host has used up its restarts.
  std::vector<const v1::AgentState*> better = candidates;
  std::erase_if(better, [&](const v1::AgentState* candidate) {
    const std::string& host = candidate->node().hostname();
    return is_last_chance_ ? !ledger.Trusts(host) : ledger.IsHopeless(host);
  });
  if (better.size() < candidates.size() && std::ssize(better) >= config_.settings.min_nodes()) {
    if (auto smaller = SelectMembers(config_.settings, std::move(better), seating_)) return smaller;
  }
  return SelectMembers(config_.settings, std::move(candidates), seating_);
}

std::optional<Formation::Plan> Formation::Form(const Roster& roster, const Ledger& ledger,
                                               v1::Ticket shared) {
  is_last_chance_ =
      shared.restarts_used() > 0 && shared.restarts_used() == config_.settings.max_restarts();
  const auto selection = Select(roster, ledger);
  if (!selection) {
    misfit_ = selection.error().text;
    misfit_version_ = roster.version();
    return std::nullopt;
  }
  shared.set_worker_store(worker_store_);
  shared.set_mics_intra_size(selection->mics_intra_size);
  shared.set_warning(selection->warning);
  shared.set_changes(Printable(seating_.DescribeChanges(selection->members)));
  shared.set_host_is_spare(config_.host &&
                           std::ranges::none_of(selection->members, [this](const auto* member) {
                             return IdOf(*member) == config_.host;
                           }));
  // The check needs a host's two partners to be tried without it, and every agent must know it.
  if (shared.checks_pairs()) {
    std::set<std::string_view> hosts;
    for (const v1::AgentState* member : selection->members) {
      hosts.insert(member->node().hostname());
      if (!Can(member->node(), v1::HOST_RECORDS)) shared.set_checks_pairs(false);
    }
    if (hosts.size() < 3) shared.set_checks_pairs(false);
  }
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
