#include "launcher/coordinator/admission.h"

#include <array>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "lib/failure/cause.h"
#include "lib/job/job.h"

namespace ptlaunch::coordinator {
namespace {

auto AsFlags(const v1::Settings& settings) {
  const int min = settings.min_nodes();
  const int max = settings.max_nodes();
  const v1::Layout& layout = settings.layout();
  const auto number = [](int64_t value) { return value == 0 ? "unset" : absl::StrCat(value); };
  return std::to_array<std::pair<std::string_view, std::string>>({
      {"--rdzv-backend", settings.static_ranks() ? "static" : "c10d"},
      {"--nnodes", min == max ? absl::StrCat(max) : absl::StrCat(min, ":", max)},
      {"--max-restarts", absl::StrCat(settings.max_restarts())},
      {"--store", settings.worker_store() ? "worker" : "launcher"},
      {"--hang-timeout",
       settings.hang_timeout_ms() == 0
           ? "unset"
           : absl::StrCat(settings.learns_hang_timeout() ? "auto:" : "",
                          static_cast<double>(settings.hang_timeout_ms()) / 1000)},
      {"--tp", number(layout.tp())},
      {"--pp", number(layout.pp())},
      {"--cp", number(layout.cp())},
      {"--ep", number(layout.ep())},
      {"--dp", number(layout.dp())},
      {"--order", layout.order()},
      {"--tp-mode", layout.tp_mode().empty() ? "unset" : layout.tp_mode()},
      {"--tp-depth", number(layout.tp_depth())},
      {"--virtual-pp", number(layout.virtual_pp())},
      {"--mics-shard-size", number(layout.mics_shard_size())},
      {"--mics-hierarchical", layout.mics_hierarchical() ? "on" : "off"},
      {"NDEV_PER_NODE", number(layout.devices_per_node())},
      {"--seed", absl::StrCat(layout.has_seed() ? layout.seed() : topology::kDefaultSeed)},
  });
}

// A node that is on its way out still matters if it has workers that the next generation must wait
// for, or if it can tell a recovering coordinator how the job stands.
bool MattersThoughLeaving(const JobState& job, const v1::AgentState& state, bool is_of_this_run) {
  if (job.outcome) return false;
  if (is_of_this_run && (state.busy() || job.recovery)) return true;
  // An embedded coordinator begins no recovery for such a node, since its job may just have been
  // cancelled and submitted again.
  return !job.embedded() && NewestTicket(state) != nullptr && !job.run.is_own();
}

}  // namespace

bool IsWellFormed(const v1::AgentState& state) {
  constexpr size_t kLongestName = 1024;
  const v1::Settings& settings = state.settings();
  const v1::Node& node = state.node();
  const auto fits = [&](const v1::Ticket& ticket) {
    return ticket.node_count() >= 1 && ticket.node_count() <= settings.max_nodes() &&
           ticket.world_size() >= 1 && ticket.world_size() <= kMaxWorldSize &&
           ticket.generation() >= 1 && ticket.generation() < INT32_MAX &&
           ticket.restarts_used() >= 0 && ticket.restarts_used() <= settings.max_restarts();
  };
  return node.agent_id() != 0 && node.lease_ms() > 0 && node.hostname().size() <= kLongestName &&
         settings.job_id().size() <= kLongestName && settings.min_nodes() >= 1 &&
         settings.min_nodes() <= settings.max_nodes() && settings.max_nodes() <= kMaxNodes &&
         state.generation() < INT32_MAX && state.store_generation() < INT32_MAX &&
         v1::AgentState::Activity_IsValid(state.activity()) && state.stopped_workers() >= 0 &&
         state.stopped_workers() <= node.nproc() && state.failed_workers() >= 0 &&
         state.failed_workers() <= node.nproc() &&
         v1::Health::Grade_IsValid(state.health().grade()) &&
         state.health().finding().size() <= kLongestName &&
         state.replacement_reason().size() <= kLongestName &&
         node.slurm_node().size() <= kLongestName &&
         (!state.has_ticket() || fits(state.ticket())) &&
         (!state.has_spare_of() || fits(state.spare_of()));
}

std::optional<std::string> FindObjection(const v1::Settings& job, const v1::AgentState& newcomer) {
  // In a job without a token, whoever knows the id can join. So a refusal must not give the id
  // away.
  if (newcomer.settings().job_id() != job.job_id()) {
    return absl::StrCat("the job's id is not --rdzv-id ", newcomer.settings().job_id(),
                        "; all nodes of a job must agree, and another job needs a port of its own");
  }
  const auto ours = AsFlags(job);
  const auto theirs = AsFlags(newcomer.settings());
  for (size_t i = 0; i < ours.size(); ++i) {
    if (ours[i] == theirs[i]) continue;
    const std::string_view flag = ours[i].first;
    return absl::StrCat("the job has ", flag, " ", ours[i].second, ", not ", flag, " ",
                        theirs[i].second, "; all nodes of a job must agree");
  }
  const v1::Node& node = newcomer.node();
  if (job.static_ranks() && (node.node_rank() < 0 || node.node_rank() >= job.max_nodes())) {
    return absl::StrCat("node rank ", node.node_rank(), " is out of range for --nnodes ",
                        job.max_nodes());
  }
  if (node.nproc() < 1 || node.nproc() > kMaxNproc ||
      int64_t{node.nproc()} * job.max_nodes() > kMaxWorldSize) {
    return absl::StrCat("--nproc-per-node ", node.nproc(), " is out of range");
  }
  return std::nullopt;
}

admission::Decision admission::Decide(const JobState& job, const v1::AgentState& state) {
  const v1::Settings& settings = job.config.settings;
  const std::optional<RunOrder> order = job.run.OrderOf(state);
  const bool is_of_this_run = order == RunOrder::kSame;
  if ((state.has_leaving() || state.has_verdict()) &&
      !MattersThoughLeaving(job, state, is_of_this_run))
    return Release{};
  if (order == RunOrder::kEarlier || (order == RunOrder::kLater && !job.recovery))
    return Reject{JobEndedMeanwhile()};
  if (job.IsEnding() && !is_of_this_run) return WaitForNextJob{};
  if (auto objection = FindObjection(settings, state)) return Refuse{*std::move(objection)};
  if (settings.static_ranks()) {
    if (job.embedded() && state.node().node_rank() == 0 && IdOf(state) != job.config.host) {
      return Refuse{
          "node rank 0 is already taken by the node that listens there; give each node its own "
          "--node-rank, and each job its own port"};
    }
    // The next generation must wait for this run's old workers, whoever has their node's rank now.
    const bool has_old_workers = is_of_this_run && state.busy();
    const auto holder = job.roster.HolderOf(state.node().node_rank());
    if (holder && !has_old_workers) return Challenge{*holder};
  }
  // The loss of the hosting node costs a restart. If the node's run had none left, that run is
  // over, and this coordinator's nodes begin a new one.
  if (const v1::Ticket* known = NewestTicket(state);
      job.embedded() && known != nullptr && !is_of_this_run &&
      known->restarts_used() >= settings.max_restarts())
    return Reject{HostWasLost()};
  return Accept{};
}

}  // namespace ptlaunch::coordinator
