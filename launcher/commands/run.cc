#include "launcher/commands/run.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <functional>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "agent/logs/history_file.h"
#include "agent/logs/log_folder.h"
#include "agent/process/keeper.h"
#include "launcher/commands/plan/command.h"
#include "launcher/dialects/adopt.h"
#include "launcher/job/config/load.h"
#include "launcher/job/describe_job.h"
#include "launcher/job/describe_rendezvous.h"
#include "launcher/job/platform/inference.h"
#include "launcher/node/batch_host.h"
#include "launcher/node/node.h"
#include "launcher/remote/output_relay.h"
#include "launcher/remote/srun.h"
#include "launcher/remote/ssh.h"
#include "launcher/remote/start.h"
#include "lib/failure/cause.h"
#include "lib/os/net.h"
#include "lib/os/spawn.h"

namespace ptlaunch {
namespace {

using NcclOptionList = std::vector<config::NcclOption>;

int Refuse(const Machine& machine, const absl::Status& error, int exit_code = kExitBadSetup) {
  Say(machine.arrangement.remote ? absl::StrCat(machine.hostname, ": ", error.message())
                                 : error.message());
  if (!machine.termination_log.empty())
    WriteFile(machine.termination_log, Printable(error.message())).IgnoreError();
  return absl::IsResourceExhausted(error) ? kExitLauncherFailed : exit_code;
}

void SayWarnings(const FlagReader& flags) {
  for (const std::string& warning : flags.warnings()) Say(absl::StrCat("warning: ", warning));
}

void Apply(platform::Inference& inference, FlagValues& values, Machine& machine) {
  for (const auto& [name, value] : inference.overrides) values[name] = value;
  values.merge(inference.defaults);
  machine.arrangement = inference.arrangement;
}

// Better now than at the job's end.
absl::Status CheckWritable(std::string_view flag, const std::string& path) {
  std::error_code ignored;
  const std::filesystem::path folder = std::filesystem::absolute(path, ignored).parent_path();
  if (std::filesystem::is_directory(path, ignored))
    return absl::InvalidArgumentError(absl::StrCat(flag, " ", path, ": it is a folder"));
  if (path.empty() || access(path.c_str(), W_OK) == 0 || access(folder.c_str(), W_OK) == 0)
    return absl::OkStatus();
  return absl::ErrnoToStatus(errno, absl::StrCat(flag, " ", path, ": cannot write there"));
}

absl::Status CheckRecordFiles(const Logging& logging) {
  absl::Status status = CheckWritable("--report", logging.report_file);
  if (logging.history_file.empty()) return status;
  const auto resolved = [](const std::string& path) {
    std::error_code ignored;
    return std::filesystem::weakly_canonical(std::filesystem::absolute(path, ignored), ignored);
  };
  if (resolved(logging.history_file) == resolved(logging.report_file)) {
    return absl::InvalidArgumentError(
        "--report and --history name the same file, and the report would replace the history");
  }
  status.Update(CheckWritable("--history", logging.history_file));
  status.Update(agent::CheckHistoryFile(logging.history_file));
  return status;
}

int RunHere(FlagReader& flags, const NcclOptionList& nccl, const std::vector<std::string>& program,
            Machine& machine, const std::string& summary, NodeLife& life,
            const std::function<void()>& on_started) {
  InspectDevices(flags, machine);
  if (const std::string host = HostOfOneNode(flags); !host.empty()) InspectNamedHost(host, machine);
  Job job = DescribeJob(flags, nccl, program, machine);
  if (!flags.status().ok()) return Refuse(machine, flags.status());
  if (const absl::Status status = LocateProgram(machine, job.program); !status.ok()) {
    if (absl::IsInvalidArgument(status)) return Refuse(machine, status);
    return Refuse(machine, status, absl::IsNotFound(status) ? kExitNotFound : kExitCannotExecute);
  }
  if (const absl::Status status = CheckRecordFiles(job.logging); !status.ok())
    return Refuse(machine, status);
  const auto logs = agent::LogFolder::Create(job.logging, job.rendezvous.job_id);
  if (!logs.ok()) return Refuse(machine, logs.status());
  if (!summary.empty())
    Say(job.task_local_rank
            ? summary
            : absl::StrCat(summary, "; ", Count(job.nproc, "worker"), " on this one"));
  if (!logs->warning().empty()) flags.Warn(logs->warning());
  SayWarnings(flags);
  if (logs->kept() && job.logging.temporary) Say(absl::StrCat("writing logs to ", logs->path()));
  // An earlier run's must not pass for this one's, if this one is killed too hard to write any.
  if (std::error_code ignored; std::filesystem::is_regular_file(
          std::filesystem::symlink_status(job.logging.report_file, ignored)))
    std::filesystem::remove(job.logging.report_file, ignored);
  on_started();

  const auto exit_code = agent::Keep(
      job, [&](agent::KeeperLink keeper) { RunNode(job, *logs, std::move(keeper), life); });
  logs->CleanUp();  // The agent has done so, unless it was killed.
  if (!exit_code.ok()) return Refuse(machine, exit_code.status(), kExitLauncherFailed);
  ReleaseOrphanedAllocation(job, life, *exit_code);
  return *exit_code;
}

bool HasSlots(const platform::Host& host) { return host.slots.has_value(); }

int Plan(FlagReader& flags, FlagValues& values, const NcclOptionList& nccl,
         const platform::Hosts& hosts, Machine& machine) {
  InspectDevices(flags, machine);
  std::vector<int> slots;
  if (!flags.Has("nproc-per-node") && std::ranges::any_of(hosts, &HasSlots)) {
    if (!std::ranges::all_of(hosts, &HasSlots))
      flags.Fail("plan cannot count the GPUs of other hosts; give every host its slots");
    for (const platform::Host& host : hosts) slots.push_back(host.slots.value_or(1));
    values["nproc-per-node"] = {absl::StrCat(slots.front()), "slots="};
  }
  const Job job = DescribeShape(flags, nccl, machine);
  if (flags.status().ok()) ShowPlan(flags, job, slots);
  if (!flags.status().ok()) return Refuse(machine, flags.status());
  SayWarnings(flags);
  return 0;
}

// `typed` are the flags before any was inferred. What depends on a node is checked there.
int RunElsewhere(FlagReader& flags, const FlagValues& typed, const NcclOptionList& nccl,
                 const std::vector<std::string>& program, const Machine& machine,
                 const platform::Hosts& hosts, std::span<const int> srun_nodes) {
  FlagValues portable = flags.values();
  portable.erase("nproc-per-node");
  FlagReader shape(portable);
  const Job job = DescribeShape(shape, nccl, machine);
  if (!shape.status().ok()) flags.Fail(shape.status().message());
  if (program.empty())
    flags.Fail("no script to run. Usage: ptlaunch [flags] SCRIPT [arguments]; see --help");
  v1::RemoteStart start =
      remote::MakeStart(hosts.empty() ? typed : flags.values(), nccl, program, machine);
  std::vector<remote::Launch> launches;
  if (hosts.empty()) {
    if (machine.Variable("ENVIRONMENT") == "BATCH" &&
        std::reduce(srun_nodes.begin(), srun_nodes.end()) > job.rendezvous.min_nodes)
      start.set_fallback_output(
          absl::StrCat(start.folder(), "/", FallbackOutputName(job.slurm_job_id)));
    launches.push_back(remote::SrunLaunch(flags, srun_nodes, machine, start));
  } else {
    // A further node could join only if the user had told it the job's id.
    if (!typed.contains("rdzv-id")) start.set_total_nodes(static_cast<int>(hosts.size()));
    // A --master-addr that repeats the first host's ssh alias names no address either.
    const auto master = typed.find("master-addr");
    const bool names_address =
        master != typed.end() &&
        (master->second.text != hosts.front().name() || Resolve(master->second.text).ok());
    launches = remote::SshLaunches(
        flags, hosts, machine, start,
        !names_address && !typed.contains("rdzv-endpoint") && !typed.contains("coordinator"));
  }
  const int width = flags.Integer("ssh-fanout", 32, 1, 4096);
  if (!flags.status().ok()) return Refuse(machine, flags.status());
  if (flags.Has("stdin"))
    flags.WarnAbout("stdin", "ignored, since workers that ssh or srun starts get no input");
  SayWarnings(flags);
  if (!start.fallback_output().empty())
    Say(absl::StrCat("if ", machine.hostname, " is lost, the job's output goes on in ",
                     start.fallback_output()));
  FanOut(job, std::move(launches), width);
}

}  // namespace

void Say(std::string_view text) {
  WriteAll(STDERR_FILENO, absl::StrCat("ptlaunch: ", Printable(text), "\n")).IgnoreError();
}

int RunJob(CommandLine line, Machine machine, bool as_torchrun) {
  if (line.command != Command::kPlan) signal(SIGPIPE, SIG_IGN);
  const auto adopted = !as_torchrun && dialects::NamesOtherLauncher(line)
                           ? dialects::Adopt(line, machine)
                           : dialects::Translation();
  if (!adopted.ok()) return Refuse(machine, adopted.status());
  if (!adopted->help.empty()) return WriteAll(STDOUT_FILENO, adopted->help).ok() ? 0 : 1;
  FlagReader flags(line.flags);
  for (const std::string& warning : adopted->warnings) flags.Warn(warning);
  auto config =
      flags.Has("config") ? config::Load(flags.Text("config"), machine.python) : config::Config();
  if (!config.ok()) return Refuse(machine, config.status());
  if (flags.Has("mics-shard-size")) line.flags.merge(config->with_given_shard_size);
  line.flags.merge(config->flags);  // Flags and variables keep their values.
  for (const std::string& warning : config->warnings) flags.Warn(warning);
  if (line.command == Command::kCheck) {
    if (!line.program.empty()) flags.Fail("check takes no script: it runs a worker of its own");
    line.program = {machine.support_folder + "/check"};
    for (const char* flag : {"module", "run-path", "preload"}) line.flags.erase(flag);
    line.flags["no-python"] = {"1"};
    machine.environment.try_emplace("OMP_NUM_THREADS", "1");  // It would only cause a warning.
  }
  CloseInheritedFilesOnExec();
  InspectCredentials(flags, machine);

  const platform::Hosts hosts = adopted->hosts.empty() ? remote::ReadHosts(flags) : adopted->hosts;
  if (hosts.empty()) InspectSlurm(machine);
  platform::Inference inference = hosts.empty() ? platform::Infer(flags, machine, as_torchrun)
                                                : remote::InferFromHosts(flags, hosts, machine);
  if (!flags.status().ok()) return Refuse(machine, flags.status());
  const FlagValues typed = line.flags;
  Apply(inference, line.flags, machine);
  if (line.command == Command::kCheck)
    machine.arrangement.fill_gpus = !machine.arrangement.task_index;
  if (machine.dialect.convention == Convention::kDeepSpeed) machine.arrangement.fill_gpus = true;
  if (!hosts.empty()) line.flags.erase("master-addr");

  if (line.command == Command::kPlan && !inference.srun_nodes.empty() &&
      !flags.Has("nproc-per-node") && !machine.arrangement.in_slurm_step) {
    flags.Fail("plan cannot count the allocation's GPUs from outside it; give --nproc-per-node");
  }
  if (line.command == Command::kPlan) return Plan(flags, line.flags, config->nccl, hosts, machine);
  if (!hosts.empty() || !inference.srun_nodes.empty()) {
    return RunElsewhere(flags, typed, config->nccl, line.program, machine, hosts,
                        inference.srun_nodes);
  }
  if (flags.Has("srun-args"))
    flags.WarnAbout("srun-args", "ignored, since ptlaunch starts no srun here");
  return RunHere(flags, config->nccl, line.program, machine, inference.summary, NodeLife::Share(),
                 [] {});
}

int RunRemote() {
  const auto start = remote::ReadStart();
  if (!start.ok()) return Refuse({}, start.status());
  const auto tell = [&start](const std::string& word) {
    WriteAll(STDERR_FILENO, absl::StrCat(start->marker(), word, "\n")).IgnoreError();
  };
  NodeLife& life = NodeLife::Share();
  const bool outlives_srun =
      !start->fallback_output().empty() &&
      remote::InterposeRelay(start->fallback_output(), start->marker(), life).ok();
  FlagValues values = remote::FlagsOf(*start);
  absl::Status entered =
      start->has_is_host() ? absl::OkStatus() : remote::CheckChosenGpus(*start, InspectMachine());
  entered.Update(remote::Enter(*start));
  Machine machine = InspectMachine();
  machine.arrangement.remote = true;
  if (start->deepspeed()) machine.dialect.convention = Convention::kDeepSpeed;
  NcclOptionList nccl;
  for (const auto& option : start->nccl())
    nccl.push_back({option.group(), option.name(), option.value()});
  FlagReader flags(values);
  if (!entered.ok()) flags.Fail(entered.message());
  CloseInheritedFilesOnExec();
  InspectCredentials(flags, machine);

  platform::Inference inference = platform::Infer(flags, machine, false);
  if (start->has_is_host())
    inference.arrangement = {.is_host = start->is_host(),
                             .port_choices = start->port_choices(),
                             .fill_gpus = true,
                             .total_nodes = start->total_nodes()};
  inference.arrangement.among_others = start->among_others();
  inference.arrangement.remote = true;
  inference.arrangement.outlives_srun = outlives_srun;
  Apply(inference, values, machine);
  life.speaks_for_job = machine.arrangement.is_host == true && !flags.Has("coordinator");
  bool started = false;
  const int code = RunHere(flags, nccl, {start->program().begin(), start->program().end()}, machine,
                           inference.summary, life, [&] {
                             started = true;
                             tell(std::string(remote::kStarted));
                           });
  // The exit code may get stuck behind output that nobody reads. A closed input makes ssh stop
  // reading its own input, which tells the launcher that this node has ended.
  close(STDIN_FILENO);
  // Any other node may have left a job that goes on.
  if (!started || life.speaks_for_job || code == 0) tell(absl::StrCat(remote::kExit, code));
  return code;
}

}  // namespace ptlaunch
