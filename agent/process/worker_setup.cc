#include "agent/process/worker_setup.h"

#include "absl/log/check.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "lib/topology/layout.h"
#include "lib/topology/spec_text.h"

namespace ptlaunch::agent {
namespace {

// Scripts put MASTER_ADDR into tcp://ADDR:PORT, where an IPv6 address does not fit. Otherwise a job
// of several nodes gets the address, because a name may mean loopback on the machine that it names.
std::string MasterAddress(const Rendezvous& rendezvous, const v1::Ticket& ticket) {
  const bool needs_name = rendezvous.one_node() || ticket.store_address().contains(':');
  return needs_name && !rendezvous.master_name.empty() ? rendezvous.master_name
                                                       : ticket.store_address();
}

void AddTorchrunsVariables(const Job& job, const v1::Ticket& ticket, int local_rank,
                           StringMap& environment) {
  const auto set = [&](const std::string& name, const auto& value) {
    environment[name] = absl::StrCat(value);
  };
  set("RANK", ticket.base_rank() + local_rank);
  set("WORLD_SIZE", ticket.world_size());
  set("LOCAL_RANK", job.virtual_devices.empty() ? local_rank : 0);
  set("LOCAL_WORLD_SIZE", job.nproc);
  set("GROUP_RANK", ticket.node_rank());
  set("GROUP_WORLD_SIZE", ticket.node_count());
  set("ROLE_NAME", job.role);
  set("ROLE_RANK", ticket.role_base_rank() + local_rank);
  set("ROLE_WORLD_SIZE", ticket.role_world_size());
  set("MASTER_ADDR", MasterAddress(job.rendezvous, ticket));
  set("MASTER_PORT", ticket.store_port());
  set("TORCHELASTIC_RUN_ID", job.rendezvous.job_id);
  set("TORCHELASTIC_MAX_RESTARTS", job.max_restarts);
  set("TORCHELASTIC_USE_AGENT_STORE", ticket.worker_store() ? "False" : "True");
  if (!job.virtual_devices.empty()) {
    set("CUDA_VISIBLE_DEVICES", job.virtual_devices[local_rank]);
    if (const auto hip = environment.find("HIP_VISIBLE_DEVICES");
        hip != environment.end() && !hip->second.empty())
      hip->second = job.virtual_devices[local_rank];
  }

  if (job.task_local_rank) {
    // A host's tasks together stand for one node.
    set("LOCAL_RANK", *job.task_local_rank);
    set("LOCAL_WORLD_SIZE", ticket.host_nproc());
    set("GROUP_RANK", ticket.host_index());
    set("GROUP_WORLD_SIZE", ticket.host_count());
  }
}

}  // namespace

std::vector<std::string> WorkerArguments(const Job& job, int local_rank) {
  std::vector<std::string> arguments = job.program.arguments;
  const StringMap values = {{"local_rank", absl::StrCat(local_rank)}};
  for (size_t i = 1; i < arguments.size(); ++i) arguments[i] = Substitute(arguments[i], values);
  return arguments;
}

StringMap WorkerEnvironment(const Job& job, const v1::Ticket& ticket, int local_rank,
                            const WorkerPlaces& places) {
  StringMap environment = job.environment;
  const auto set = [&](const std::string& name, const auto& value) {
    environment[name] = absl::StrCat(value);
  };
  if (job.convention != Convention::kSingleProcess || ticket.checks_pairs())
    AddTorchrunsVariables(job, ticket, local_rank, environment);
  if (job.convention == Convention::kDeepSpeed) {
    set("CROSS_RANK", ticket.node_rank());
    set("CROSS_SIZE", ticket.node_count());
    set("LOCAL_SIZE", job.nproc);
  }
  set("TORCHELASTIC_RESTART_COUNT", ticket.restarts_used());
  set("TORCHELASTIC_ERROR_FILE", places.error_file);
  set("PTLAUNCH_SOCKET", places.socket);
  if (!job.checkpointing.folder.empty()) set("PTLAUNCH_CHECKPOINT_DIR", job.checkpointing.folder);
  set("PTLAUNCH_GENERATION", ticket.generation());
  set("PTLAUNCH_HOST_NPROC", ticket.host_nproc());
  set("PTLAUNCH_HOST_RANK", ticket.host_base_rank() + local_rank);

  // The coordinator has checked this very layout against the nodes.
  const auto layout =
      topology::Layout::Create(job.layout, ticket.world_size(), ticket.mics_intra_size());
  CHECK(layout) << layout.error().text;
  const int rank = ticket.base_rank() + local_rank;
  const auto name = [](const auto&... parts) {
    return absl::AsciiStrToUpper(absl::StrCat("PTLAUNCH_", parts...));
  };
  for (const topology::Group& group : layout->groups()) {
    set(name(group.name(), "_RANK"), group.RankIn(rank));
    set(name(group.name(), "_SIZE"), group.size());
  }
  for (const auto& [group, options] : job.nccl) {
    for (const auto& [option, value] : options) set(name(group, "_NCCL_", option), value);
  }
  topology::Pairs pairs = ToPairs(job.layout);
  if (ticket.mics_intra_size() != 0)
    pairs["mics_intra_size"] = absl::StrCat(ticket.mics_intra_size());
  set("PTLAUNCH_LAYOUT", absl::StrJoin(pairs, " ", absl::PairFormatter("=")));
  set("PTLAUNCH_VIRTUAL_PP", job.layout.virtual_pp);
  set("PTLAUNCH_DATA_SEED", layout->DataSeed());
  set("PTLAUNCH_TENSOR_SEED", layout->TensorSeed(rank));

  // The user's own values of these stand.
  environment.try_emplace("NDEV_PER_NODE", absl::StrCat(ticket.host_nproc()));
  if (!places.gloo_interface.empty())
    environment.try_emplace("GLOO_SOCKET_IFNAME", places.gloo_interface);
  return environment;
}

}  // namespace ptlaunch::agent
