#include <algorithm>
#include <numeric>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "launcher/flags/node_count.h"
#include "launcher/job/platform/host_list.h"
#include "launcher/job/platform/inference.h"

namespace ptlaunch::platform {
namespace {

int Number(FlagReader& flags, const Machine& machine, const std::string& name, int min,
           int max = kMaxNodes) {
  int number = 0;
  if (absl::SimpleAtoi(machine.Variable(name), &number) && number >= min && number <= max)
    return number;
  flags.Fail(absl::StrCat(name, "=", machine.Variable(name), ": expected a number from ", min,
                          " to ", max, "; --platform none ignores SLURM"));
  return min;
}

std::vector<std::string> Nodes(FlagReader& flags, const Machine& machine, const std::string& name) {
  const auto nodes = ExpandHostList(machine.Variable(name));
  if (nodes.ok() && !nodes->empty()) return *nodes;
  flags.Fail(absl::StrCat(name, "=", machine.Variable(name), ": ",
                          nodes.ok() ? "it names no node" : nodes.status().message(),
                          "; --platform none ignores SLURM"));
  return {"none"};
}

void RefuseMoreThan(FlagReader& flags, int nodes) {
  if (const auto asked = ReadNodeCount(flags);
      asked && asked->min > nodes && !flags.Has("coordinator")) {
    flags.Refuse("nnodes", absl::StrCat("SLURM has given this job ", Count(nodes, "node")));
  }
}

std::string JobId(const Machine& machine, std::string_view step) {
  // A requeued job keeps its id, and counts its steps from 0 again.
  return absl::StrCat("slurm-", machine.Variable("SLURM_JOB_ID"), ".", step, ".",
                      machine.Variable("SLURM_RESTART_COUNT", "0"));
}

Inference InferAllocation(FlagReader& flags, const Machine& machine) {
  Inference inference;
  const bool mixed = machine.environment.contains("SLURM_HET_SIZE");
  for (int i = 0; i < (mixed ? Number(flags, machine, "SLURM_HET_SIZE", 1, 128) : 1); ++i) {
    const auto nodes =
        Nodes(flags, machine,
              mixed ? absl::StrCat("SLURM_JOB_NODELIST_HET_GROUP_", i) : "SLURM_JOB_NODELIST");
    inference.srun_nodes.push_back(static_cast<int>(nodes.size()));
  }
  const int count = std::reduce(inference.srun_nodes.begin(), inference.srun_nodes.end());
  RefuseMoreThan(flags, count);
  inference.arrangement.fill_gpus = true;
  inference.Default("nnodes", absl::StrCat(count), "SLURM_JOB_NODELIST");
  if (flags.Has("coordinator"))
    inference.Default("rdzv-id", JobId(machine, "batch"), "SLURM_JOB_ID");
  inference.Default("rdzv-backend", "c10d", "SLURM_JOB_ID");
  return inference;
}

Inference InferStep(FlagReader& flags, const Machine& machine) {
  Inference inference;
  const std::vector<std::string> nodes = Nodes(flags, machine, "SLURM_STEP_NODELIST");
  const int node_count = static_cast<int>(nodes.size());
  const int tasks = Number(flags, machine, "SLURM_STEP_NUM_TASKS", 1);
  const int node =
      Number(flags, machine, "SLURM_NODEID", 0, std::min(node_count, INT32_MAX / kMaxNproc) - 1);
  const int task = Number(flags, machine, "SLURM_LOCALID", 0, kMaxNproc - 1);
  const bool per_task = tasks > node_count;
  const std::string job_id = JobId(machine, machine.Variable("SLURM_STEP_ID"));
  if (per_task) {
    if (flags.Text("nproc-per-node", "1") != "1") {
      flags.Refuse(
          "nproc-per-node",
          absl::StrCat(
              "srun started ", tasks, " tasks on ", Count(node_count, "node"),
              ", and each is one worker; leave this out, or give srun --ntasks-per-node=1"));
    }
    if (const auto asked = ReadNodeCount(flags);
        asked && (asked->min != node_count || asked->max != node_count)) {
      flags.Refuse("nnodes",
                   "with several tasks on a node, the whole step is used; for spares, give srun "
                   "--ntasks-per-node=1");
    }
    inference.overrides["nnodes"] = {absl::StrCat(tasks), "SLURM_STEP_NUM_TASKS="};
    inference.arrangement.task_index = task;
  } else {
    RefuseMoreThan(flags, node_count);
    inference.Default("nnodes", absl::StrCat(node_count), "SLURM_STEP_NODELIST");
    inference.arrangement.fill_gpus = true;
  }
  inference.Default("rdzv-backend", "c10d", "SLURM_STEP_ID");
  inference.Default("rdzv-id", job_id, "SLURM_JOB_ID");
  inference.Default("node-rank", absl::StrCat((node * kMaxNproc) + task), "SLURM_NODEID");
  // The first name need not be node 0, but it is the only one that every task can know.
  const bool is_first =
      task == 0 && (node_count == 1 || machine.Variable("SLURMD_NODENAME") == nodes.front());
  if (!flags.Has("rdzv-endpoint")) {
    inference.arrangement.is_host = is_first;
    inference.arrangement.port_choices = kPortChoices;
  }
  const std::string endpoint =
      tasks == 1 ? "localhost:0" : absl::StrCat(nodes.front(), ":", PortFor(job_id));
  inference.Default("rdzv-endpoint", endpoint, "SLURM_STEP_NODELIST");
  if (is_first) {
    inference.summary = absl::StrCat(
        "SLURM job ", machine.Variable("SLURM_JOB_ID"), " step ", machine.Variable("SLURM_STEP_ID"),
        ": ", Count(node_count, "node"),
        per_task ? absl::StrCat(" with ", tasks, " tasks of one worker each") : "",
        tasks == 1
            ? ""
            : ", meeting at " + flags.Text("coordinator", flags.Text("rdzv-endpoint", endpoint)));
  }
  return inference;
}

}  // namespace

Inference InferSlurm(FlagReader& flags, const Machine& machine) {
  // The shell of salloc and a login through pam_slurm_adopt are steps too, with numbers near 2^32.
  int step = 0;
  const bool is_task = absl::SimpleAtoi(machine.Variable("SLURM_STEP_ID"), &step) && step >= 0;
  return is_task ? InferStep(flags, machine) : InferAllocation(flags, machine);
}

}  // namespace ptlaunch::platform
