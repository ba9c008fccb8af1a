#include <algorithm>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "launcher/job/platform/inference.h"

namespace ptlaunch::platform {
namespace {

// Each sets the defaults that its operator's variables give, and returns the operator's name.

std::string_view FromLeaderWorkerSet(const Machine& machine, Inference& inference) {
  if (!machine.environment.contains("LWS_LEADER_ADDRESS")) return "";
  for (const auto& [flag, variable] : {std::pair{"nnodes", "LWS_GROUP_SIZE"},
                                       {"node-rank", "LWS_WORKER_INDEX"},
                                       {"master-addr", "LWS_LEADER_ADDRESS"}}) {
    inference.Default(flag, machine.Variable(variable), variable);
  }
  return "LeaderWorkerSet";
}

// Volcano's pytorch plug-in and older Kubeflow count pods in WORLD_SIZE and RANK.
std::string_view FromPodRanks(const Machine& machine, Inference& inference) {
  const auto has = [&](const char* name) { return machine.environment.contains(name); };
  const bool volcano = has("VC_TASK_INDEX") || has("VK_TASK_INDEX");
  if (!has("MASTER_ADDR") || !has("WORLD_SIZE") || !has("RANK") ||
      !(volcano || has("PET_MASTER_ADDR") || has("KUBERNETES_SERVICE_HOST")))
    return "";
  for (const auto& [flag, variable] : {std::pair{"nnodes", "WORLD_SIZE"},
                                       {"node-rank", "RANK"},
                                       {"master-addr", "MASTER_ADDR"},
                                       {"master-port", "MASTER_PORT"}}) {
    if (has(variable)) inference.Default(flag, machine.Variable(variable), variable);
  }
  return volcano ? "Volcano" : "PyTorchJob";
}

std::string_view FromVolcanoHosts(FlagReader& flags, const Machine& machine, Inference& inference) {
  std::vector<std::string_view> hosts;
  for (const auto& [name, value] : machine.environment) {
    if (!name.starts_with("VC_") || !name.ends_with("_HOSTS")) continue;
    const std::vector<std::string_view> listed = absl::StrSplit(value, ',', absl::SkipEmpty());
    hosts.insert(name == "VC_MASTER_HOSTS" ? hosts.begin() : hosts.end(), listed.begin(),
                 listed.end());
  }
  if (hosts.empty()) return "";
  const auto own = std::ranges::find(hosts, machine.hostname, [](std::string_view host) {
    return host.substr(0, host.find('.'));
  });
  if (own == hosts.end())
    flags.Fail(absl::StrCat(machine.hostname,
                            " is in none of Volcano's VC_*_HOSTS; --platform none ignores them"));
  inference.Default("nnodes", absl::StrCat(hosts.size()), "VC_*_HOSTS");
  inference.Default("node-rank", absl::StrCat(own - hosts.begin()), "VC_*_HOSTS");
  inference.Default("master-addr", std::string(hosts.front()), "VC_*_HOSTS");
  return "Volcano";
}

// Also a JobSet, and Kubeflow's Trainer on top of one. It gives no size and no address.
std::string_view FromIndexedJob(FlagReader& flags, const Machine& machine, Inference& inference) {
  const std::string index = machine.Variable("JOB_COMPLETION_INDEX");
  if (index.empty() || !flags.Has("nnodes")) return "";
  inference.Default("node-rank", index, "JOB_COMPLETION_INDEX");
  if (!flags.Has("master-addr") && !flags.Has("rdzv-endpoint") && !flags.Has("coordinator") &&
      !flags.Has("standalone")) {
    flags.Fail(absl::StrCat("an Indexed Job gives no address; add --master-addr ",
                            absl::StripSuffix(machine.hostname, index), "0.SUBDOMAIN"));
  }
  return "Indexed Job";
}

}  // namespace

Inference InferKubernetes(FlagReader& flags, const Machine& machine, bool rank_only) {
  Inference inference;
  // Under c10d the coordinator assigns the ranks, and the job may have spares.
  const bool has_ranks = flags.Has("node-rank") || flags.Text("rdzv-backend", "static") != "static";
  if (rank_only && !has_ranks && !flags.Has("nnodes") && flags.Has("master-addr") &&
      machine.Variable("JOB_COMPLETION_INDEX", "0") != "0") {
    flags.Warn("this pod runs alone, because an Indexed Job gives no size; add --nnodes");
  }
  if (rank_only && (has_ranks || flags.Has("standalone") || !flags.Has("nnodes"))) return inference;
  std::string_view source = FromLeaderWorkerSet(machine, inference);
  if (source.empty()) source = FromPodRanks(machine, inference);
  if (source.empty()) source = FromVolcanoHosts(flags, machine, inference);
  if (source.empty()) source = FromIndexedJob(flags, machine, inference);
  if (source.empty()) {
    if (flags.Text("platform") == "kubernetes" && !flags.Has("nnodes"))
      flags.Refuse("platform",
                   "no operator's variables give the nodes; add --nnodes and --master-addr");
    return inference;
  }
  if (rank_only)
    std::erase_if(inference.defaults, [](const auto& entry) { return entry.first != "node-rank"; });
  inference.arrangement.fill_gpus = true;
  const auto value = [&](std::string_view flag) {
    return flags.Text(
        flag, inference.defaults.contains(flag) ? inference.defaults.find(flag)->second.text : "");
  };
  inference.summary =
      absl::StrCat("Kubernetes ", source, ": node rank ", value("node-rank"), " of ",
                   value("nnodes"), ", meeting at ",
                   flags.Text("coordinator", flags.Text("rdzv-endpoint", value("master-addr"))));
  return inference;
}

}  // namespace ptlaunch::platform
