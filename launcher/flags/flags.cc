#include "launcher/flags/flags.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/log/check.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"

namespace ptlaunch {
namespace {

using enum Command;
using enum Flag::Origin;

constexpr std::string_view kSize = "Size";
constexpr std::string_view kLayout = "Parallel layout";
constexpr std::string_view kMeeting = "Finding the other nodes";
constexpr std::string_view kProgram = "What to run";
constexpr std::string_view kFailure = "Failures and signals";
constexpr std::string_view kBadNodes = "Bad nodes";
constexpr std::string_view kCheckpoints = "Checkpoints";
constexpr std::string_view kOutput = "Output";
constexpr std::string_view kDevices = "Devices";
constexpr std::string_view kClusters = "Clusters";
constexpr std::string_view kSecurity = "Security";
constexpr std::string_view kServing = "Serving";
constexpr unsigned kForAll = kForJobs | kForControl | For(kCoordinator);
constexpr std::string_view kInert = "Accepted for torchrun's sake";

constexpr auto kFlags = std::to_array<Flag>({
    {"nnodes", kTorchrun, "N|MIN:MAX", kSize, "Number of nodes (default 1)"},
    {"nproc-per-node", kTorchrun, "N|auto|gpu|cpu", kSize,
     "Workers on this node (default 1). auto: one for each GPU, else for each CPU"},
    {"role", kTorchrun, "NAME", kSize, "The role of this node's workers (default: default)"},

    {"tp", kOurs, "N", kLayout, "Tensor-parallel size (default 1)"},
    {"pp", kOurs, "N", kLayout, "Pipeline stages (default 1)"},
    {"cp", kOurs, "N", kLayout, "Context-parallel size (default 1)"},
    {"ep", kOurs, "N", kLayout, "Expert-parallel size, taken out of dp and cp (default 1)"},
    {"dp", kOurs, "N", kLayout, "Data-parallel size. It is derived, so this only checks it"},
    {"order", kOurs, "AXES", kLayout, "Fastest axis first (default tp-cp-ep-dp-pp)"},
    {"tp-mode", kOurs, "1d|2d|2.5d|3d|sequence", kLayout, "Add ColossalAI's groups for this mode"},
    {"tp-depth", kOurs, "N", kLayout, "The depth of mode 2.5d"},
    {"virtual-pp", kOurs, "N", kLayout, "Virtual stages on each pipeline rank (default 1)"},
    {"mics-shard-size", kOurs, "N", kLayout,
     "Split dp into MiCS shard groups of this size; -1 for all of it"},
    {"mics-hierarchical", kOurs, "", kLayout, "Split each shard group by host as well"},
    {"seed", kOurs, "N", kLayout, "The base of the data and tensor seeds (default 1024)"},
    {"config", kOurs, "FILE", kLayout,
     "Flags from YAML or JSON, or the layout from a DeepSpeed or ColossalAI config"},
    {"json", kTypedOnly, "", kOutput, "Print JSON", 0, For(kPlan, kStatus, kStacks, kReport)},
    {"html", kTypedOnly, "FILE", kOutput, "Write one page with a timeline to this file", 0,
     For(kReport)},
    {"svg", kTypedOnly, "FILE", kOutput, "Draw the layout in this file", 0, For(kPlan)},
    {"watch", kTypedOnly, "", kOutput, "Refresh every second", 0, For(kStatus)},

    {"standalone", kTorchrun, "", kMeeting, "Run on this machine alone, whatever else is set"},
    {"node-rank", kTorchrun, "N", kMeeting,
     "This node's rank, from 0. With c10d it only orders the nodes, if all differ"},
    {"master-addr", kTorchrun, "HOST", kMeeting, "Where node rank 0 is (default 127.0.0.1)"},
    {"master-port", kTorchrun, "PORT", kMeeting,
     "Its port (default 29500, or any free port for one node)"},
    {"rdzv-backend", kTorchrun, "static|c10d", kMeeting,
     "static: you give the node ranks (default). c10d: ptlaunch assigns them"},
    {"rdzv-endpoint", kTorchrun, "HOST[:PORT]", kMeeting,
     "The node that hosts the coordinator (with c10d, default localhost:29400)"},
    {"rdzv-id", kTorchrun, "ID", kMeeting, "The job's id, the same on every node", 0,
     kForJobs | kForControl},
    {"rdzv-conf", kTorchrun, "KEY=VALUE,...", kMeeting,
     "join_timeout, last_call_timeout, keep_alive_interval, keep_alive_max_attempt, "
     "coordinator_timeout, is_host"},
    {"coordinator", kOurs, "HOST:PORT", kMeeting,
     "Join a coordinator daemon. Needs --rdzv-id or a scheduler's job id"},
    {"local-addr", kTorchrun, "HOST", kMeeting,
     "Where other nodes reach this one (default: the address that it dials from)"},
    {"switch-label", kOurs, "TEXT", kMeeting,
     "With c10d, nodes with the same label get neighbouring ranks"},
    {"store", kOurs, "launcher|worker", kMeeting,
     "Who serves PyTorch's store: ptlaunch (default) or rank 0"},

    {"platform", kOurs, "auto|none|slurm|kubernetes", kClusters,
     "Whose variables give the nodes (default auto)"},
    {"srun-args", kOurs, "WORDS", kClusters, "More arguments for the srun that ptlaunch starts"},
    {"hostfile", kOurs, "FILE", kClusters, "Start a node on each of these hosts, over ssh"},
    {"hosts", kOurs, "LIST", kClusters, "The same, as in a,b or a:4,b:4 or gpu[01-04]"},
    {"include", kOurs, "FILTER", kClusters, "Use only these hosts or devices, as in a@b:0,2"},
    {"exclude", kOurs, "FILTER", kClusters, "Use all but these"},
    {"export", kOurs, "LIST", kClusters, "More variables for the hosts, as NAME or NAME=VALUE"},
    {"ssh-args", kOurs, "WORDS", kClusters, "More arguments for ssh"},
    {"ssh-fanout", kOurs, "N", kClusters, "How many hosts to connect to at a time (default 32)"},

    {"module", kTorchrun, "", kProgram, "SCRIPT is a module, as for python -m", 'm'},
    {"no-python", kTorchrun, "", kProgram, "SCRIPT is a program to run directly"},
    {"preload", kOurs, "[=auto|LIST]", kProgram,
     "Import torch and these modules once, and fork the workers from there. auto: learn the "
     "modules from the job"},
    {"stdin", kOurs, "RANK|all|none", kProgram,
     "Who reads standard input (default: all from a terminal, else rank 0)"},

    {"max-restarts", kTorchrun, "N", kFailure, "Restarts of the whole job (default 0)"},
    {"restart-backoff", kOurs, "SECONDS", kFailure,
     "Wait before a restart; doubles while generations fail within a minute (default 0)"},
    {"no-restart-codes", kOurs, "LIST", kFailure,
     "Exit codes that end the job, whatever restarts are left"},
    {"hang-timeout", kOurs, "SECONDS|auto", kFailure,
     "Fail a generation that makes no progress for this long; auto learns the time from the job"},
    {"startup-timeout", kOurs, "SECONDS", kFailure,
     "How long a new generation may be silent (default: from --hang-timeout)"},
    {"observe", kOurs, "on|off", kFailure,
     "Follow the steps and collectives of Python workers, to name culprits (default on)"},
    {"crash-loop", kOurs, "N", kFailure,
     "End the job after N generations in a row that fail alike and make no progress (default off)"},
    {"on-event", kOurs, "COMMAND", kFailure,
     "Run once for the job at each restart, eviction and end, with the event as JSON on stdin"},
    {"report", kOurs, "FILE", kFailure, "Write the result and each generation's history as JSON"},
    {"history", kOurs, "FILE", kFailure,
     "Append the job's events as JSON Lines, as they happen and across requeues"},
    {"shutdown-timeout", kTorchrun, "SECONDS", kFailure,
     "Time between asking workers to stop and killing them (default 30)"},
    {"signals-to-handle", kTorchrun, "LIST", kFailure,
     "Signals that are passed on and stop the job (default SIGTERM, SIGINT, SIGHUP, SIGQUIT)"},

    {"health-check", kOurs, "COMMAND", kBadNodes,
     "Each node runs it before joining and after each failure; non-zero means that the node is "
     "sick"},
    {"health-timeout", kOurs, "SECONDS", kBadNodes,
     "How long that command, or the GPU driver, may take to answer (default 60)"},
    {"device-checks", kOurs, "on|off", kBadNodes,
     "Watch the GPUs and InfiniBand ports (default on)"},
    {"evict-after", kOurs, "N", kBadNodes,
     "Swap a host for a spare after it alone has been blamed N times (default 2; 0 for never)"},
    {"evict-codes", kOurs, "LIST", kBadNodes, "Exit codes by which a worker asks for another node"},
    {"force", kTypedOnly, "", kBadNodes, "Drain the node even if the job must then end", 0,
     For(kDrain)},

    {"checkpoint-dir", kOurs, "FOLDER", kCheckpoints,
     "Where ptlaunch.checkpoint's saves go on disk. Without it they live in memory alone"},
    {"checkpoint-interval", kOurs, "SECONDS", kCheckpoints,
     "How often the newest save goes to disk (default 600). It also does when the job ends"},
    {"checkpoint-replicas", kOurs, "N", kCheckpoints,
     "Copies in the memory of other hosts (default 1 where there is another host)"},
    {"checkpoint-keep", kOurs, "N", kCheckpoints,
     "How many steps stay on disk (default 2; 0 for all)"},

    {"log-dir", kTorchrun, "FOLDER", kOutput, "Where log and error files go; /dev/null for none"},
    {"redirects", kTorchrun, "STREAMS", kOutput,
     "Write to files only: 1 stdout, 2 stderr, 3 both, or by local rank as in 0:1,1:3", 'r'},
    {"tee", kTorchrun, "STREAMS", kOutput, "Write to files and, with a prefix, to the console",
     't'},
    {"log-prefix", kOurs, "TEMPLATE", kOutput,
     "Prefix every console line. Takes ${rank}, ${local_rank}, ${node_rank}, ${hostname}, "
     "${role_name} and ${time}"},
    {"log-line-prefix-template", kNewerTorchrun, "TEMPLATE", kOutput,
     "The prefix of teed lines alone, with the same names as --log-prefix"},
    {"local-ranks-filter", kTorchrun, "LIST", kOutput,
     "Show only these local ranks on the console"},
    {"duplicate-stdout-filters", kTorchrun, "LIST", kOutput,
     "Copy teed lines that hold one of these texts to filtered_stdout.log"},
    {"duplicate-stderr-filters", kTorchrun, "LIST", kOutput, "The same, to filtered_stderr.log"},
    {"event-log-handler", kTorchrun, "null|console", kOutput,
     "console: say when each generation starts and stops"},

    {"virtual-local-rank", kTorchrun, "", kDevices,
     "Show each worker only its own GPU, and set LOCAL_RANK=0"},
    {"numa-binding", kTorchrunWithoutVariable, "MODE", kDevices,
     "Keep each worker on CPUs near its GPU: node, socket, exclusive or core-complex"},

    {"token-file", kOurs, "FILE", kSecurity,
     "The secret that guards the job or the coordinator; or set PTLAUNCH_TOKEN", 0, kForAll},
    {"coordinator-token-file", kOurs, "FILE", kSecurity,
     "A coordinator daemon's token, if it is not the job's; or set PTLAUNCH_COORDINATOR_TOKEN", 0,
     kForJobs | kForControl},
    {"tls-cert", kOurs, "FILE", kSecurity, "For mutual TLS: this machine's certificate", 0,
     kForAll},
    {"tls-key", kOurs, "FILE", kSecurity, "Its key", 0, kForAll},
    {"tls-ca", kOurs, "FILE", kSecurity, "The authority that signed every machine's certificate", 0,
     kForAll},
    {"insecure", kOurs, "", kSecurity, "Listen beyond loopback with neither a token nor TLS", 0,
     For(kCoordinator)},

    {"listen", kOurs, "HOST:PORT", kServing,
     "Where to serve; :PORT for every interface (default 127.0.0.1:29400)", 0, For(kCoordinator)},
    {"max-jobs", kOurs, "N", kServing, "Jobs at a time (default 1024)", 0, For(kCoordinator)},
    {"max-connections", kOurs, "N", kServing, "Connections from one address (default 16384)", 0,
     For(kCoordinator)},
    {"http", kOurs, "[HOST:]PORT", kServing,
     "Serve a status page, /metrics and /healthz (default host 127.0.0.1)", 0,
     kForJobs | For(kCoordinator)},

    {"run-path", kTorchrun, "", kInert, "SCRIPT is a Python file, even with -m or --no-python"},
    {"start-method", kTorchrun, "METHOD", kInert, "No effect: every worker is a new process"},
    {"monitor-interval", kTorchrun, "SECONDS", kInert, "No effect: an exit is noticed at once"},
    {"exit-barrier-timeout", kNewerTorchrun, "SECONDS", kInert,
     "No effect: a node that has finished waits for the others without a limit"},
    {"print-completion", kTypedOnly, "bash|zsh|tcsh", kInert, "The same as ptlaunch completion", 0,
     For(kRun)},
    {"logs-specs", kTorchrunWithoutVariable, "NAME", kInert,
     "Only 'default': Python plug-ins cannot be loaded"},
});

}  // namespace

std::string Flag::Variable() const {
  if (origin == kTorchrunWithoutVariable || origin == kTypedOnly) return "";
  return absl::StrCat(origin == kOurs ? "PTLAUNCH_" : "PET_",
                      absl::AsciiStrToUpper(absl::StrReplaceAll(name, {{"-", "_"}})));
}

std::span<const Flag> AllFlags() { return kFlags; }

const Flag* FindFlag(std::string_view name) {
  const auto* flag = std::ranges::find(kFlags, name, &Flag::name);
  return flag == kFlags.end() ? nullptr : flag;
}

bool ParseInteger(std::string_view text, int64_t& number) {
  if (absl::SimpleAtoi(text, &number)) return true;
  double real = 0;
  if (!absl::SimpleAtod(text, &real) || real != std::trunc(real) || std::abs(real) > 1e15)
    return false;
  number = static_cast<int64_t>(real);
  return true;
}

bool ParseSeconds(std::string_view text, absl::Duration& duration) {
  double seconds = 0;
  if (!absl::SimpleAtod(text, &seconds) || !std::isfinite(seconds) || seconds < 0) return false;
  duration = absl::Seconds(std::min(seconds, 1e9));
  return true;
}

bool ParseSwitch(std::string_view text, bool& on) {
  if (absl::EqualsIgnoreCase(text, "on")) text = "1";
  if (absl::EqualsIgnoreCase(text, "off")) text = "0";
  int number = 0;
  if (!text.empty() && !absl::SimpleAtoi(text, &number)) return absl::SimpleAtob(text, &on);
  on = number != 0;
  return true;
}

const FlagValue* FlagReader::Find(std::string_view name) const {
  CHECK(FindFlag(name) != nullptr) << name;
  const auto entry = values_.find(name);
  return entry == values_.end() ? nullptr : &entry->second;
}

std::string FlagReader::Text(std::string_view name, std::string_view fallback) const {
  const FlagValue* value = Find(name);
  return value == nullptr ? std::string(fallback) : value->text;
}

bool FlagReader::Switch(std::string_view name) {
  bool on = false;
  if (!ParseSwitch(Text(name), on)) Refuse(name, "expected true or false");
  return on;
}

int64_t FlagReader::WideInteger(std::string_view name, int64_t fallback, int64_t min, int64_t max) {
  if (!Has(name)) return fallback;
  if (int64_t number = 0; ParseInteger(Text(name), number) && number >= min && number <= max)
    return number;
  Refuse(name, absl::StrCat("expected a whole number from ", min, " to ", max));
  return fallback;
}

absl::Duration FlagReader::Seconds(std::string_view name, absl::Duration fallback) {
  if (Has(name) && !ParseSeconds(Text(name), fallback))
    Refuse(name, "expected a number of seconds");
  return fallback;
}

std::string FlagReader::Choice(std::string_view name,
                               std::initializer_list<std::string_view> choices) {
  std::string choice = absl::AsciiStrToLower(Text(name, *choices.begin()));
  if (std::ranges::contains(choices, choice)) return choice;
  Refuse(name, absl::StrCat("expected one of ", absl::StrJoin(choices, ", ")));
  return std::string(*choices.begin());
}

std::string FlagReader::About(std::string_view name, std::string_view text) const {
  const FlagValue* value = Find(name);
  if (value == nullptr) return absl::StrCat("--", name, ": ", text);
  return absl::StrCat(value->location, value->source, value->text.empty() ? "''" : value->text,
                      ": ", text);
}

void FlagReader::Refuse(std::string_view name, std::string_view text) { Fail(About(name, text)); }
void FlagReader::WarnAbout(std::string_view name, std::string_view text) {
  Warn(About(name, text));
}
void FlagReader::Fail(std::string_view text) { status_.Update(absl::InvalidArgumentError(text)); }

}  // namespace ptlaunch
