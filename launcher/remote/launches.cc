#include "launcher/remote/launches.h"

#include <unistd.h>
#include <wordexp.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "launcher/flags/node_count.h"
#include "launcher/job/config/source_text.h"
#include "launcher/remote/start.h"

namespace ptlaunch::remote {
namespace {

using platform::Host;
using platform::Hosts;

constexpr size_t kMaxHostfileSize = 64 << 20;

std::vector<std::string> ReadWords(FlagReader& flags, std::string_view flag) {
  wordexp_t parsed{};
  if (wordexp(flags.Text(flag).c_str(), &parsed, WRDE_NOCMD) != 0) {
    flags.Refuse(flag, "expected words as a shell takes them, with quotes that match");
    return {};
  }
  std::vector<std::string> words(parsed.we_wordv, parsed.we_wordv + parsed.we_wordc);
  wordfree(&parsed);
  return words;
}

Launch LaunchOf(FlagReader& flags, const Machine& machine, const std::string& program,
                std::string name, v1::RemoteStart start) {
  const std::optional<std::string> path = FindOnPath(machine, program);
  if (!path) flags.Fail(absl::StrCat("cannot start the nodes: ", program, " is not on PATH"));
  return {std::move(name), path.value_or(""), {program}, std::move(start)};
}

bool IsVariableName(std::string_view name) {
  return !name.empty() &&
         std::ranges::all_of(name, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
}

void ReadEnvFile(FlagReader& flags, const std::string& path, StringMap& exported) {
  if (access(path.c_str(), F_OK) != 0) return;
  const auto content = ReadFile(path, config::kMaxFileSize);
  if (!content.ok()) return flags.Fail(content.status().message());
  const auto text = config::CleanSourceText(*content);
  if (!text)
    return flags.Fail(config::ErrorAt(path, text.error().line, text.error().text).message());
  int number = 0;
  for (std::string_view line : absl::StrSplit(*text, '\n')) {
    ++number;
    line = absl::StripAsciiWhitespace(line);
    if (line.empty() || line.starts_with('#')) continue;
    const std::string_view name =
        absl::StripAsciiWhitespace(absl::StripPrefix(line.substr(0, line.find('=')), "export "));
    if (!line.contains('=') || !IsVariableName(name))
      return flags.Fail(config::ErrorAt(path, number, "expected NAME=VALUE").message());
    std::string_view value = absl::StripAsciiWhitespace(line.substr(line.find('=') + 1));
    if (value.size() > 1 && (value[0] == '"' || value[0] == '\'') && value.ends_with(value[0]))
      value = value.substr(1, value.size() - 2);
    exported[std::string(name)] = value;
  }
}

StringMap ExportedVariables(FlagReader& flags, const Machine& machine) {
  constexpr auto kNames =
      std::to_array<std::string_view>({"PATH", "LD_LIBRARY_PATH", "VIRTUAL_ENV", "CONDA_PREFIX",
                                       "OMP_NUM_THREADS", "CUDA_MEMORY_FRACTION", "NDEV_PER_NODE"});
  constexpr auto kPrefixes = std::to_array<std::string_view>(
      {"NCCL_", "GLOO_", "UCX_", "TORCH_", "PYTORCH_", "PYTHON", "PTLAUNCH_"});
  StringMap exported;
  for (const auto& [name, value] : machine.environment) {
    if (std::ranges::contains(kNames, name) ||
        std::ranges::any_of(kPrefixes,
                            [&](std::string_view prefix) { return name.starts_with(prefix); }))
      exported[name] = value;
  }
  ReadEnvFile(flags, machine.Variable("HOME") + "/.deepspeed_env", exported);
  if (const std::string named = machine.Variable("DS_ENV_FILE");
      !named.empty() && access(named.c_str(), F_OK) != 0)
    flags.Fail(absl::StrCat("DS_ENV_FILE=", named, ": no such file"));
  ReadEnvFile(flags, machine.Variable("DS_ENV_FILE", ".deepspeed_env"), exported);

  const std::string list = flags.Text("export");
  std::string* last_value = nullptr;
  for (const std::string_view item : absl::StrSplit(list, ',', absl::SkipEmpty())) {
    const std::string name(item.substr(0, item.find('=')));
    if (IsVariableName(name) && item.contains('=')) {
      last_value = &(exported[name] = item.substr(name.size() + 1));
    } else if (machine.environment.contains(item)) {
      exported[name] = machine.Variable(name);
      last_value = nullptr;
    } else if (last_value != nullptr &&
               (!IsVariableName(name) || absl::AsciiStrToUpper(name) != name ||
                absl::ascii_isdigit(name[0]))) {
      absl::StrAppend(last_value, ",", item);  // As in NCCL_IB_HCA=mlx5_0,mlx5_1.
    } else {
      flags.Fail(absl::StrCat("--export: ", item, " is not set here"));
    }
  }
  return exported;
}

bool IsThisMachine(const Host& host, const Machine& machine) {
  return host.login == "localhost" || host.login == machine.hostname ||
         IsLoopback(ParseAddress(host.login).value_or(""));
}

// A step inherits the allocation's --gpus-per-task or --ntasks-per-gpu, which would give an agent
// one task's GPUs. This asks for those of all tasks. `part` is the suffix of a heterogeneous
// component's variables.
std::vector<std::string> AllGpusOption(const Machine& machine, const std::string& part, int nodes) {
  const std::string per_task = machine.Variable("SLURM_GPUS_PER_TASK" + part);
  int tasks = 0;
  if (!absl::SimpleAtoi(machine.Variable("SLURM_NTASKS" + part), &tasks)) {
    if (!absl::SimpleAtoi(machine.Variable("SLURM_NTASKS_PER_NODE" + part), &tasks)) return {};
    tasks *= nodes;
  }
  if (int sharing = 0;
      absl::SimpleAtoi(machine.Variable("SLURM_NTASKS_PER_GPU" + part), &sharing) && sharing > 0) {
    return {absl::StrCat("--gpus=", tasks / sharing)};
  }
  std::vector<std::string> totals;
  for (const std::string_view request : absl::StrSplit(per_task, ',')) {  // Each is [TYPE:]COUNT.
    const size_t digits = request.rfind(':') + 1;
    int count = 0;
    if (!absl::SimpleAtoi(request.substr(digits), &count)) return {};
    totals.push_back(absl::StrCat(request.substr(0, digits), int64_t{count} * tasks));
  }
  return {"--gpus=" + absl::StrJoin(totals, ",")};
}

}  // namespace

Hosts ReadHosts(FlagReader& flags) {
  absl::StatusOr<Hosts> hosts = Hosts();
  if (flags.Has("hostfile") && flags.Has("hosts"))
    flags.Fail("give --hostfile or --hosts, not both");
  if (flags.Has("include") && flags.Has("exclude"))
    flags.Fail("give --include or --exclude, not both");
  if (flags.Has("hostfile")) {
    const auto content = ReadFile(flags.Text("hostfile"), kMaxHostfileSize);
    hosts =
        content.ok() ? platform::ParseHostfile(flags.Text("hostfile"), *content) : content.status();
    if (!hosts.ok()) flags.Fail(hosts.status().message());
  } else if (flags.Has("hosts")) {
    hosts = platform::ParseHosts(flags.Text("hosts"));
    if (!hosts.ok()) flags.Refuse("hosts", hosts.status().message());
  } else if (absl::StartsWith(flags.Text("include"), "localhost:")) {
    hosts = Hosts{{"localhost"}};  // DeepSpeed's way to choose devices on one machine.
  }
  for (const std::string_view flag : {"include", "exclude", "export", "ssh-args"}) {
    if (!hosts.ok() || !flags.Has(flag)) continue;
    if (hosts->empty()) {
      flags.Refuse(flag, "it needs --hostfile or --hosts");
    } else if (flag.ends_with("clude")) {
      hosts = Filter(*std::move(hosts), flags.Text(flag), flag == "include");
      if (!hosts.ok()) flags.Refuse(flag, hosts.status().message());
    }
  }
  return hosts.value_or(Hosts());
}

platform::Inference InferFromHosts(FlagReader& flags, const Hosts& hosts, const Machine& machine) {
  platform::Inference inference;
  for (const std::string_view flag : {"standalone", "node-rank"}) {
    if (flags.Has(flag))
      flags.Refuse(flag, "it cannot go with a list of hosts, which ptlaunch numbers itself");
  }
  if (const auto asked = ReadNodeCount(flags);
      asked && asked->min > std::ssize(hosts) && !flags.Has("coordinator")) {
    flags.Refuse("nnodes", absl::StrCat("there are only ", Count(std::ssize(hosts), "host")));
  }
  inference.Default("nnodes", absl::StrCat(hosts.size()), "the hosts");
  inference.Default("rdzv-id", machine.fresh_uuid, "the hosts");
  const bool all_here =
      std::ranges::all_of(hosts, [&](const Host& host) { return IsThisMachine(host, machine); });
  const std::string first = all_here                                ? "localhost"
                            : IsThisMachine(hosts.front(), machine) ? machine.hostname
                                                                    : hosts.front().name();
  const int port = flags.Integer("master-port", platform::PortFor(machine.fresh_uuid), 1, 65535);
  inference.Default("rdzv-endpoint", HostPort{flags.Text("master-addr", first), port}.ToString(),
                    "the hosts");
  inference.overrides["rdzv-backend"] = {"c10d"};
  inference.overrides["platform"] = {"none"};
  if (!flags.Has("master-port") && !flags.Has("rdzv-endpoint"))
    inference.arrangement.port_choices = platform::kPortChoices;
  return inference;
}

std::vector<Launch> SshLaunches(FlagReader& flags, const Hosts& hosts, const Machine& machine,
                                const v1::RemoteStart& shared) {
  const std::vector<std::string> extra = ReadWords(flags, "ssh-args");
  StringMap exported = ExportedVariables(flags, machine);
  for (const auto& pair : shared.environment()) exported.erase(pair.name());
  std::vector<Launch> launches;
  for (const Host& host : hosts) {
    v1::RemoteStart start = shared;
    for (const auto& [name, value] : exported) Set(start.mutable_environment(), name, value);
    if (!host.devices.empty())
      Set(start.mutable_environment(), "CUDA_VISIBLE_DEVICES", absl::StrJoin(host.devices, ","));
    if (host.slots && !flags.Has("nproc-per-node"))
      Set(start.mutable_flags(), "nproc-per-node", absl::StrCat(*host.slots));
    Set(start.mutable_flags(), "node-rank", absl::StrCat(launches.size()));
    start.set_is_host(launches.empty() && !flags.Has("coordinator"));
    start.set_among_others(hosts.size() > 1);
    start.set_port_choices(machine.arrangement.port_choices);
    if (IsThisMachine(host, machine)) {
      launches.push_back({host.name(), OwnPath(), {OwnPath(), "--remote"}, std::move(start)});
      continue;
    }
    Launch& launch =
        launches.emplace_back(LaunchOf(flags, machine, "ssh", host.name(), std::move(start)));
    launch.is_login = true;
    std::vector<std::string>& words = launch.arguments;
    // ssh keeps the first value that it is given, so the user's go first.
    words.insert(words.end(), extra.begin(), extra.end());
    words.insert(
        words.end(),
        {"-T", "-oBatchMode=yes", "-oConnectTimeout=8", "-oServerAliveInterval=15",
         "-oServerAliveCountMax=4", "--", host.login,
         absl::StrCat("exec '", absl::StrReplaceAll(OwnPath(), {{"'", R"('\'')"}}), "' --remote")});
  }
  return launches;
}

Launch SrunLaunch(FlagReader& flags, std::span<const int> nodes, const Machine& machine,
                  v1::RemoteStart start) {
  Set(start.mutable_flags(), "platform", "slurm");
  start.set_among_others(nodes.size() > 1 || nodes.front() > 1);
  Launch launch = LaunchOf(flags, machine, "srun", "the allocation", std::move(start));
  std::vector<std::string>& words = launch.arguments;
  const std::vector<std::string> extra = ReadWords(flags, "srun-args");
  for (const std::string_view word : extra) {
    for (const std::string_view taken :
         {"--output", "-o", "--error", "-e", "--input", "-i", "--label", "-l", "--pty"}) {
      if (word.starts_with(taken))
        flags.Refuse(
            "srun-args",
            "ptlaunch needs srun's streams as they are; use --log-dir, --tee or --log-prefix");
    }
  }
  // srun would take the allocation's requests for each task to be the agent's, and give it one
  // task's share.
  for (const auto& [name, value] : machine.environment) {
    for (const std::string_view prefix :
         {"SLURM_GPUS_PER_TASK", "SLURM_TRES_PER_TASK", "SLURM_GPU_BIND", "SLURM_TRES_BIND",
          "SLURM_NTASKS_PER_GPU", "SLURM_LABELIO"}) {
      if (name.starts_with(prefix)) launch.hidden_variables.insert(name);
    }
  }
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (i > 0) words.emplace_back(":");
    if (nodes.size() > 1) words.push_back(absl::StrCat("--het-group=", i));
    if (i > 0) {
      // srun would deal out pieces of its standard input among the components.
      auto input = MakePipe();
      if (!input.ok()) {
        flags.Fail(input.status().message());
        break;
      }
      words.push_back(absl::StrCat("--input=/proc/", getpid(), "/fd/", input->read.get()));
      launch.more_inputs.push_back(*std::move(input));
    }
    // The agents decide what a failure or a lost node means, and each needs all of its node's
    // share.
    words.insert(words.end(),
                 {absl::StrCat("--nodes=", nodes[i]), absl::StrCat("--ntasks=", nodes[i]),
                  "--ntasks-per-node=1", "--kill-on-bad-exit=0", "--wait=0", "--no-kill",
                  "--export=ALL", "--cpu-bind=none", "--whole"});
    std::ranges::copy(
        AllGpusOption(machine, nodes.size() > 1 ? absl::StrCat("_HET_GROUP_", i) : "", nodes[i]),
        std::back_inserter(words));
    words.insert(words.end(), extra.begin(), extra.end());
    words.insert(words.end(), {OwnPath(), "--remote"});
  }
  return launch;
}

}  // namespace ptlaunch::remote
