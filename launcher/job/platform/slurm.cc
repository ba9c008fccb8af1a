#include <algorithm>
#include <numeric>
#include <set>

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

// The job runs on this machine with no srun, as it would under torchrun. `why` completes a message.
Inference InferThisNode(const FlagReader& flags, const Machine& machine, std::string_view why) {
  Inference inference;
  inference.arrangement.fill_gpus = true;
  inference.Default("rdzv-backend", "c10d", "SLURM_JOB_ID");
  if (flags.Has("coordinator")) {
    inference.Default("rdzv-id", JobId(machine, "batch"), "SLURM_JOB_ID");
  } else {
    // A script may launch several jobs, and has no step numbers to tell them apart.
    inference.Default("rdzv-id", JobId(machine, machine.fresh_uuid.substr(0, 8)), "SLURM_JOB_ID");
    inference.Default("rdzv-endpoint", "localhost:0", "SLURM_JOB_ID");
    inference.overrides["nnodes"] = {"1", "--nnodes "};
  }
  inference.summary = absl::StrCat("SLURM job ", machine.Variable("SLURM_JOB_ID"), ": ", why);
  return inference;
}

// Whether the workers can use an allocation of the one node `node` without srun.
bool RunsWithoutSrun(const FlagReader& flags, const Machine& machine, std::string_view node) {
  const auto label = [](std::string_view name) { return name.substr(0, name.find('.')); };
  const bool has_its_name = machine.Variable("SLURMD_NODENAME") == node;
  if (!has_its_name && node != "localhost" && label(node) != label(machine.hostname)) return false;
  // The shell of salloc may be on the node and yet outside the job, whose GPUs it cannot know.
  const bool is_inside = has_its_name && machine.slurm_task.kind != SlurmTask::Kind::kOtherJob;
  // A step would get the job's warning signal, but would not get the standard input.
  const bool needs_step = flags.Has("srun-args") || (machine.slurm_task.is_warned_through_steps &&
                                                     !machine.slurm_task.has_input);
  return !machine.has_srun || (is_inside && !needs_step);
}

Inference InferAllocation(FlagReader& flags, const Machine& machine) {
  // A login that pam_slurm_adopt has put into a job gets the job's id and no list of nodes.
  if (!machine.environment.contains("SLURM_JOB_NODELIST") &&
      machine.environment.contains("SSH_CONNECTION") && !flags.Has("nnodes"))
    return InferThisNode(flags, machine, "this is an ssh login, so only this node is used");
  Inference inference;
  const bool mixed = machine.environment.contains("SLURM_HET_SIZE");
  std::string last_node;
  for (int i = 0; i < (mixed ? Number(flags, machine, "SLURM_HET_SIZE", 1, 128) : 1); ++i) {
    const auto nodes =
        Nodes(flags, machine,
              mixed ? absl::StrCat("SLURM_JOB_NODELIST_HET_GROUP_", i) : "SLURM_JOB_NODELIST");
    inference.srun_nodes.push_back(static_cast<int>(nodes.size()));
    last_node = nodes.back();
  }
  const int count = std::reduce(inference.srun_nodes.begin(), inference.srun_nodes.end());
  RefuseMoreThan(flags, count);
  if (count == 1 && RunsWithoutSrun(flags, machine, last_node)) {
    if (machine.slurm_task.is_warned_through_steps) {
      flags.Warn(
          "SLURM sends this job's --signal only to steps, and the workers run outside a step so "
          "that they can read standard input; use --signal=B:... and `exec ptlaunch`");
    }
    return InferThisNode(flags, machine, "1 node, which is this machine");
  }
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
              ", and each is one worker; leave this out, or give srun --ntasks-per-node=1, or add "
              "--standalone to make each task a job of its own"));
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
  // A node from outside the step could join only if the user had told it the job's id.
  if (!flags.Has("rdzv-id")) inference.arrangement.total_nodes = tasks;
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
        per_task ? absl::StrCat(" with ", tasks, " tasks of one worker each, in one job") : "",
        tasks == 1
            ? ""
            : ", meeting at " + flags.Text("coordinator", flags.Text("rdzv-endpoint", endpoint)));
  }
  return inference;
}

// A step sets the job's counts to its own. sbatch and salloc set them again, but keep the variables
// of a step that they are typed in.
bool StepContradictsJob(const Machine& machine) {
  const auto differ = [&](const char* of_job, const char* of_step) {
    return machine.environment.contains(of_job) && machine.environment.contains(of_step) &&
           machine.Variable(of_job) != machine.Variable(of_step);
  };
  if (machine.Variable("SLURM_PROCID", "0") != "0") return false;
  if (differ("SLURM_NNODES", "SLURM_STEP_NUM_NODES") ||
      differ("SLURM_NTASKS", "SLURM_STEP_NUM_TASKS"))
    return true;
  const auto of_step = ExpandHostList(machine.Variable("SLURM_STEP_NODELIST"));
  const auto of_job = ExpandHostList(machine.Variable("SLURM_JOB_NODELIST"));
  if (!of_step.ok() || !of_job.ok() || of_step->empty() || of_job->empty()) return false;
  const std::set<std::string> given(of_job->begin(), of_job->end());
  return !std::ranges::contains(*of_step, machine.Variable("SLURMD_NODENAME", of_step->front())) ||
         !std::ranges::all_of(*of_step, [&](const auto& node) { return given.contains(node); });
}

bool IsTaskOfStep(const Machine& machine) {
  using enum SlurmTask::Kind;
  // Batch scripts, the shell of salloc and adopted logins have no step number, or a negative one,
  // or one near 2^32.
  int step = 0;
  if (!absl::SimpleAtoi(machine.Variable("SLURM_STEP_ID"), &step) || step < 0) return false;
  if (machine.slurm_task.kind == kStep) return true;
  return machine.slurm_task.kind != kAllocation && !StepContradictsJob(machine);
}

// The other tasks of `srun --pty bash` have exited, so none of them will start a node.
Inference InferInteractiveShell(FlagReader& flags, const Machine& machine) {
  const int nodes = static_cast<int>(Nodes(flags, machine, "SLURM_JOB_NODELIST").size());
  if (nodes == 1 || flags.Has("nnodes") || flags.Has("srun-args") ||
      flags.Text("platform") == "slurm")
    return InferAllocation(flags, machine);
  return InferThisNode(flags, machine,
                       absl::StrCat("this is the shell of srun --pty, so only this node is used "
                                    "(add --nnodes ",
                                    nodes, " for all)"));
}

}  // namespace

void WarnOfIdleSlurmNodes(FlagReader& flags, const Machine& machine, std::string_view flag) {
  int nodes = 0;
  if (flags.Has("nnodes") || flags.Has("standalone") || IsTaskOfStep(machine) ||
      !absl::SimpleAtoi(machine.Variable("SLURM_JOB_NUM_NODES"), &nodes) || nodes < 2)
    return;
  flags.WarnAbout(
      flag,
      absl::StrCat("this turns inference from SLURM off, so the job uses 1 of the allocation's ",
                   nodes, " nodes; add --platform slurm to use all, or --nnodes 1 to confirm"));
}

Inference InferSlurm(FlagReader& flags, const Machine& machine) {
  const SlurmTask& task = machine.slurm_task;
  if (machine.arrangement.remote) return InferStep(flags, machine);
  if (task.is_interactive_shell && task.kind != SlurmTask::Kind::kOtherJob)
    return InferInteractiveShell(flags, machine);
  return IsTaskOfStep(machine) && !task.is_interactive_shell ? InferStep(flags, machine)
                                                             : InferAllocation(flags, machine);
}

}  // namespace ptlaunch::platform
