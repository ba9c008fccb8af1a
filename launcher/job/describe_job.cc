#include "launcher/job/describe_job.h"

#include <algorithm>
#include <climits>
#include <csignal>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "launcher/flags/endpoint.h"
#include "launcher/job/describe_checkpointing.h"
#include "launcher/job/describe_devices.h"
#include "launcher/job/describe_layout.h"
#include "launcher/job/describe_logging.h"
#include "launcher/job/describe_rendezvous.h"
#include "lib/os/signals.h"
#include "lib/topology/fit.h"

namespace ptlaunch {
namespace {

Program DescribeProgram(FlagReader& flags, const std::vector<std::string>& words,
                        const Machine& machine) {
  if (words.empty() || words.front().empty()) {
    flags.Fail("no script to run. Usage: ptlaunch [flags] SCRIPT [arguments]; see --help");
    return {};
  }
  const bool run_path = flags.Switch("run-path");
  const bool module = flags.Switch("module") && !run_path;
  const bool no_python = flags.Switch("no-python") && !run_path;
  if (module && no_python) flags.Fail("--module needs Python, so it cannot go with --no-python");
  Program program{.is_python = !no_python};
  if (!no_python) program.arguments = {machine.python, "-u"};
  if (module) program.arguments.emplace_back("-m");
  if (!no_python && !module) program.script = words.front();
  program.arguments.insert(program.arguments.end(), words.begin(), words.end());
  bool preload = true;
  const bool is_switch = ParseSwitch(flags.Text("preload"), preload);
  if (is_switch && !preload) return program;
  if (no_python) flags.Refuse("preload", "it needs Python, so it cannot go with --no-python");
  program.preload.emplace();
  if (!is_switch)
    program.preload = absl::StrSplit(absl::StrReplaceAll(flags.Text("preload"), {{" ", ""}}), ',',
                                     absl::SkipEmpty());
  program.learns_imports = std::erase_if(*program.preload, [](const std::string& name) {
                             return absl::AsciiStrToLower(name) == "auto";
                           }) > 0;
  return program;
}

Locality ReadLocality(FlagReader& flags, const Machine& machine) {
  // SLURM's topology plug-in gives "spine.leaf.node".
  const std::string address = machine.Variable("SLURM_TOPOLOGY_ADDR");
  Locality locality{
      .switch_label = flags.Text(
          "switch-label", address.contains('.') ? address.substr(0, address.rfind('.')) : "")};
  const std::string position =
      machine.Variable("SLURM_NODEID", machine.Variable("JOB_COMPLETION_INDEX"));
  if (int number = 0; absl::SimpleAtoi(position, &number)) locality.list_position = number;
  return locality;
}

StdinChoice ReadStdin(FlagReader& flags, const Machine& machine) {
  const std::string text = flags.Text("stdin", machine.stdin_is_terminal ? "all" : "0");
  if (machine.arrangement.remote) return {};
  if (text == "all" || text == "none") return {.all = text == "all"};
  int rank = 0;
  if (!absl::SimpleAtoi(text, &rank) || rank < 0)
    flags.Refuse("stdin", "expected a rank, all or none");
  return {.rank = rank};
}

void ReadSignals(FlagReader& flags, const Machine& machine, Job& job) {
  const std::string names = flags.Text("signals-to-handle", "SIGTERM,SIGINT,SIGHUP,SIGQUIT");
  job.environment["TORCHELASTIC_SIGNALS_TO_HANDLE"] = names;
  for (std::string_view name : absl::StrSplit(names, ',', absl::SkipWhitespace())) {
    name = absl::StripAsciiWhitespace(name);
    const int signal = ParseSignalName(name).value_or(0);
    if (signal == 0 || signal == SIGKILL || signal == SIGSTOP || signal == SIGCHLD ||
        signal == SIGPIPE) {
      flags.Warn(
          absl::StrCat("--signals-to-handle: ignoring ", name, ", which ptlaunch cannot pass on"));
    } else if (signal != SIGHUP || !machine.under_nohup) {
      job.stop_signals.push_back(signal);
    }
  }
  for (const int signal : {SIGUSR1, SIGUSR2}) {
    if (!std::ranges::contains(job.stop_signals, signal)) job.forwarded_signals.push_back(signal);
  }
}

absl::Duration ReadGrace(FlagReader& flags, const Machine& machine, absl::Duration grace) {
  const std::string text = machine.Variable("TORCH_ELASTIC_SHUTDOWN_TIMEOUT");
  if (!flags.Has("shutdown-timeout") && !text.empty() && !ParseSeconds(text, grace)) {
    flags.Fail(
        absl::StrCat("TORCH_ELASTIC_SHUTDOWN_TIMEOUT=", text, ": expected a number of seconds"));
  }
  return flags.Seconds("shutdown-timeout", grace);
}

// The variable that makes PyTorch's store clients speak TLS. Empty if there is none.
std::string StoreTlsVariable(const Machine& machine) {
  for (const auto& [name, value] : machine.environment) {
    if (name.starts_with("TORCH_TCPSTORE_TLS_") && !value.empty() &&
        !(name.ends_with("_REQUIRE") && value == "0"))
      return name;
  }
  return "";
}

bool ReadWorkerStore(FlagReader& flags, const Machine& machine, const Rendezvous& rendezvous) {
  const std::string tls = StoreTlsVariable(machine);
  if (flags.Has("store")) {
    if (flags.Choice("store", {"launcher", "worker"}) == "worker") return true;
    if (!tls.empty())
      flags.WarnAbout("store", absl::StrCat(tls, " is set, but ptlaunch's store has no TLS"));
    return false;
  }
  if (!tls.empty()) return true;
  return !rendezvous.static_ranks && machine.Variable("TORCH_DISABLE_SHARE_RDZV_TCP_STORE") == "1";
}

void ReadHangTimeout(FlagReader& flags, Timeouts& timeouts) {
  const std::string lowered = absl::AsciiStrToLower(flags.Text("hang-timeout"));
  std::string_view text = lowered;
  timeouts.stall_is_hang = absl::ConsumePrefix(&text, "auto");
  bool is_valid = !flags.Has("hang-timeout") || ParseSeconds(text, timeouts.hang);
  if (timeouts.stall_is_hang) {
    absl::Duration& shortest = timeouts.shortest_stall;
    is_valid = text.empty() || (absl::ConsumePrefix(&text, ":") && ParseSeconds(text, shortest) &&
                                shortest >= absl::Seconds(1));
    timeouts.hang = shortest;
  }
  if (!is_valid) {
    flags.Refuse("hang-timeout",
                 "expected a number of seconds, auto, or auto:SECONDS with at least 1 second");
  }
  const absl::Duration hang = timeouts.hang;
  timeouts.startup = flags.Seconds(
      "startup-timeout",
      std::max(timeouts.stall_is_hang ? 10 * hang : hang + std::min(5 * hang, absl::Minutes(10)),
               absl::Seconds(30)));
  if (timeouts.stall_is_hang) timeouts.shortest_stall_at_start = timeouts.startup;
  if (flags.Has("startup-timeout") && hang == absl::ZeroDuration())
    flags.WarnAbout("startup-timeout", "has no effect without --hang-timeout");
}

std::set<int> ReadExitCodes(FlagReader& flags, std::string_view flag) {
  std::set<int> codes;
  const std::string list = flags.Text(flag);
  for (const std::string_view text : absl::StrSplit(list, ',', absl::SkipWhitespace())) {
    int code = 0;
    if (!absl::SimpleAtoi(text, &code) || code < 1 || code > 255)
      flags.Refuse(flag, "expected exit codes from 1 to 255, as in 2,42");
    codes.insert(code);
  }
  return codes;
}

Care ReadCare(FlagReader& flags) {
  const Care usual;
  Care care{.evict_after = flags.Integer("evict-after", usual.evict_after, 0, INT_MAX),
            .crash_loop = flags.Integer("crash-loop", usual.crash_loop, 0, INT_MAX),
            .evict_codes = ReadExitCodes(flags, "evict-codes"),
            .health_check = flags.Text("health-check"),
            .on_event = flags.Text("on-event"),
            .health_timeout = flags.Seconds("health-timeout", usual.health_timeout)};
  if (care.health_timeout == absl::ZeroDuration())
    flags.Refuse("health-timeout", "expected a number of seconds above 0");
  if (flags.Has("device-checks") && !ParseSwitch(flags.Text("device-checks"), care.device_checks))
    flags.Refuse("device-checks", "expected on or off");
  return care;
}

void ReadFailurePolicy(FlagReader& flags, Job& job) {
  job.timeouts.backoff = flags.Seconds("restart-backoff", absl::ZeroDuration());
  ReadHangTimeout(flags, job.timeouts);
  if (flags.Has("observe") && !ParseSwitch(flags.Text("observe"), job.observe))
    flags.Refuse("observe", "expected on or off");
  job.no_restart_codes = ReadExitCodes(flags, "no-restart-codes");
  job.care = ReadCare(flags);
  job.checkpointing = DescribeCheckpointing(flags);
}

// Python finds sitecustomize there, which installs the observer and lets ptlaunch ask for stacks.
void AddPythonSupport(const Machine& machine, Job& job) {
  job.environment.erase("PTLAUNCH_SOCKET");
  job.environment.erase("PTLAUNCH_OBSERVE");
  if (!job.observe) job.environment["PTLAUNCH_OBSERVE"] = "off";
  job.environment["PTLAUNCH_PYTHON"] = machine.python;
  if (job.support_folder.contains(':')) return;
  std::vector<std::string> folders = {job.support_folder + "/boot"};
  const std::string given = machine.Variable("PYTHONPATH");
  if (given.empty()) {
    // An empty entry would add the working folder to Python's path. The boot code takes its own
    // folder, given twice, to mean that the user's variable was set and empty.
    if (machine.environment.contains("PYTHONPATH")) folders.push_back(folders.front());
  } else {
    for (const std::string_view folder : absl::StrSplit(given, ':')) {
      if (!folder.ends_with("/lib/ptlaunch/boot")) folders.emplace_back(folder);
    }
  }
  job.environment["PYTHONPATH"] = absl::StrJoin(folders, ":");
}

void WarnOfIdleSettings(FlagReader& flags, const Job& job) {
  const Logging& logging = job.logging;
  if (!logging.console_ranks.empty() && *logging.console_ranks.begin() >= job.nproc) {
    flags.WarnAbout("local-ranks-filter", absl::StrCat("hides all output, since this node has ",
                                                       Count(job.nproc, "worker")));
  }
  for (const std::string_view name : {"duplicate-stdout-filters", "duplicate-stderr-filters"}) {
    if (!flags.Text(name).empty() && !logging.tee.any())
      flags.WarnAbout(name, "has no effect without --tee");
  }
  if (job.rendezvous.one_node() && job.stdin_choice.rank.value_or(0) >= job.nproc) {
    flags.WarnAbout("stdin", "the job has no such rank");
  }
}

void CheckInertSettings(FlagReader& flags, const Machine& machine) {
  flags.Seconds("monitor-interval", absl::ZeroDuration());
  flags.Seconds("exit-barrier-timeout", absl::ZeroDuration());
  flags.Choice("start-method", {"spawn", "fork", "forkserver"});

  if (machine.Variable("TORCHELASTIC_ENABLE_FILE_TIMER") == "1") {
    flags.Warn("TORCHELASTIC_ENABLE_FILE_TIMER is set, but ptlaunch serves no watchdog timers");
  }
}

}  // namespace

Job DescribeShape(FlagReader& flags, std::span<const config::NcclOption> nccl,
                  const Machine& machine) {
  Job job{
      .max_restarts = flags.Integer("max-restarts", 0, 0, INT_MAX),
      .layout = DescribeLayout(flags, machine),
      .hostname = machine.hostname,
      .locality = ReadLocality(flags, machine),
      .role = flags.Text("role", "default"),
      .nproc = ReadNproc(flags, machine),
      .environment = machine.environment,
      .stdin_choice = ReadStdin(flags, machine),
      .logging = DescribeLogging(flags, machine),
  };
  job.rendezvous = DescribeRendezvous(flags, machine, job.timeouts);
  job.timeouts.grace = ReadGrace(flags, machine, job.timeouts.grace);
  job.worker_store = ReadWorkerStore(flags, machine, job.rendezvous);
  job.nccl = DescribeNccl(flags, job.layout, nccl);
  job.credentials = machine.credentials;
  job.convention = machine.dialect.convention;
  job.slurm_job_id = machine.Variable("SLURM_JOB_ID");
  job.slurm_node = machine.arrangement.in_slurm_step ? machine.Variable("SLURMD_NODENAME") : "";
  job.outlives_srun = machine.arrangement.outlives_srun;
  job.support_folder = machine.support_folder;
  job.in_slurm_step = machine.arrangement.in_slurm_step;
  // SLURM ends a step whose srun is gone. Over ssh, only silence shows a dead link.
  if (machine.arrangement.remote)
    job.remote_patience = job.in_slurm_step ? absl::InfiniteDuration() : 4 * job.timeouts.lease;
  if (flags.Has("http")) job.http = ReadListenAddress(flags, "http");
  ReadFailurePolicy(flags, job);
  ReadSignals(flags, machine, job);
  CheckInertSettings(flags, machine);

  if (int64_t{job.nproc} * job.rendezvous.max_nodes > kMaxWorldSize) {
    flags.Fail(absl::StrCat(Count(job.rendezvous.max_nodes, "node"), " x ", job.nproc,
                            " is over the limit of ", kMaxWorldSize, " ranks"));
  }
  if (job.rendezvous.job_id.size() > 1024) flags.Fail("--rdzv-id is over the limit of 1024 bytes");
  CheckLayout(flags, job);
  return job;
}

Job DescribeJob(FlagReader& flags, std::span<const config::NcclOption> nccl,
                const std::vector<std::string>& program, const Machine& machine) {
  Job job = DescribeShape(flags, nccl, machine);
  job.program = DescribeProgram(flags, program, machine);
  DescribeDevices(flags, machine, job);
  WarnOfIdleSettings(flags, job);
  // Other nodes may have other counts, so only here is the world known before they have joined.
  if (job.rendezvous.one_node()) {
    const topology::Node node{job.hostname, job.nproc};
    if (const auto layout = topology::Fit(job.layout, {&node, 1}); !layout)
      RefuseLayout(flags, layout.error());
  }

  AddPythonSupport(machine, job);
  if (job.convention != Convention::kTorchrun) return job;
  job.environment.try_emplace("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1");
  if ((job.nproc > 1 || job.task_local_rank) &&
      job.environment.try_emplace("OMP_NUM_THREADS", "1").second && !job.logging.quiet &&
      !job.task_local_rank.value_or(0)) {
    flags.Warn("setting OMP_NUM_THREADS=1 for each worker; set it yourself for more CPU threads");
  }
  return job;
}

}  // namespace ptlaunch
