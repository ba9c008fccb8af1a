#include "launcher/commands/slurm_relay.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "launcher/job/machine.h"
#include "launcher/job/platform/host_list.h"
#include "launcher/remote/srun_variables.h"
#include "lib/os/spawn.h"
#include "lib/os/subprocess.h"

namespace ptlaunch::control {
namespace {

using Words = std::vector<std::string>;

constexpr const char* kRelayedVariable = "PTLAUNCH_RELAYED";
constexpr absl::Duration kPatience = absl::Seconds(60);

struct SlurmJob {
  // A task of an array has a number of its own, and older versions of srun take only that number.
  std::string number;
  // For the job and for each of its steps, the first few nodes that respond. Any of them may have
  // left the ptlaunch job.
  std::set<Words> lists;
};

// The user's defaults for squeue could hide the job, and the caller may be inside another job.
void ClearSlurmOptions() {
  for (const auto& [name, value] : InspectMachine().environment) {
    if (remote::ShapesStep(name) || name.starts_with("SQUEUE_") || name.starts_with("SLURM_HET_") ||
        name.starts_with("SLURM_JOB") || name == "SLURM_STEPMGR")
      unsetenv(name.c_str());
  }
}

void AddFirstNodes(std::string_view list, const Words& dead, SlurmJob& job) {
  constexpr size_t kMostTried = 8;
  Words nodes = platform::ExpandHostList(list).value_or(Words());
  std::erase_if(nodes, [&](const std::string& node) { return std::ranges::contains(dead, node); });
  nodes.resize(std::min(nodes.size(), kMostTried));
  if (!nodes.empty()) job.lists.insert(std::move(nodes));
}

absl::StatusOr<SlurmJob> AskSqueue(const std::string& typed) {
  // The first component of a heterogeneous job has the batch script and the first node.
  const std::string id = typed.substr(0, typed.find('+'));
  const auto rows =
      RunForOutput({"squeue", "--noheader", "--jobs=" + id, "--format=%i|%A|%T|%N"}, kPatience);
  if (!rows.ok()) {
    return absl::NotFoundError(
        absl::StrCat("cannot find SLURM job ", typed, ": squeue ", rows.status().message()));
  }
  Words others;
  for (const std::string_view row : absl::StrSplit(*rows, '\n')) {
    const Words fields = absl::StrSplit(row, '|');
    if (fields.size() != 4) continue;
    if (fields[0] != id && fields[0] != id + "+0" &&
        (fields[1] != id || fields[0].starts_with(id + "_"))) {
      others.push_back(fields[0]);
      continue;
    }
    if (fields[2] != "RUNNING")
      return absl::UnavailableError(absl::StrCat("SLURM job ", typed, " is ", fields[2]));
    SlurmJob job{fields[1]};
    const Words dead = absl::StrSplit(
        RunForOutput({"sinfo", "--noheader", "--dead", "--Node", "--format=%N"}, kPatience)
            .value_or(""),
        '\n');
    AddFirstNodes(fields[3], dead, job);
    const std::string steps =
        RunForOutput({"squeue", "--noheader", "--steps", "--jobs=" + id, "--format=%N"}, kPatience)
            .value_or("");
    for (const std::string_view list : absl::StrSplit(steps, '\n')) AddFirstNodes(list, dead, job);
    if (!job.lists.empty()) return job;
  }
  return absl::NotFoundError(others.empty()
                                 ? absl::StrCat("SLURM job ", typed, " is not running")
                                 : absl::StrCat("SLURM job ", typed, " is an array; choose one of ",
                                                absl::StrJoin(others, ", ")));
}

// The step shares what the job's other steps hold, so it never queues behind them.
Words CommandOn(const SlurmJob& job, const std::string& node, const std::string& command) {
  return {"srun",
          "--jobid=" + job.number,
          "--nodelist=" + node,
          "--nodes=1",
          "--ntasks=1",
          "--ntasks-per-node=1",
          "--overlap",
          "--gres=none",
          "--cpu-bind=none",
          "--immediate=30",
          "--export=ALL",
          "--chdir=/",
          "--quiet",
          OwnPath(),
          command,
          job.number};
}

// A batch script may run ptlaunch on only some of its nodes, or several times side by side.
absl::StatusOr<std::string> ChooseNode(const SlurmJob& job, const RelayedCommand& command) {
  std::map<std::string, std::string> by_rdzv_id;
  const auto has_job = [&](const std::string& node) {
    Words words = CommandOn(job, node, "status");
    words.insert(words.begin() + 1, "--input=none");
    words.emplace_back("--json");
    const auto status =
        nlohmann::json::parse(RunForOutput(words, kPatience).value_or(""), nullptr, false);
    if (!status.contains("jobs")) return false;
    for (const auto& found : status["jobs"]) by_rdzv_id.emplace(found.value("job_id", ""), node);
    return !status["jobs"].empty();
  };
  std::map<std::string, bool> asked;
  for (const Words& nodes : job.lists) {
    for (const std::string& node : nodes) {
      if (!asked.contains(node)) asked[node] = has_job(node);
      if (asked[node]) break;
    }
  }
  if (!command.rdzv_id.empty())
    std::erase_if(by_rdzv_id, [&](const auto& entry) { return entry.first != command.rdzv_id; });
  if (by_rdzv_id.size() <= 1)
    return by_rdzv_id.empty() ? job.lists.begin()->front() : by_rdzv_id.begin()->second;
  return absl::InvalidArgumentError(
      absl::StrCat("SLURM job ", command.slurm_job_id, " runs ", by_rdzv_id.size(),
                   " ptlaunch jobs; choose one by --rdzv-id: ",
                   absl::StrJoin(by_rdzv_id, ", ", absl::PairFormatter(" on "))));
}

}  // namespace

bool IsSlurmJobId(std::string_view text) {
  const Words parts = absl::StrSplit(text, absl::MaxSplits(absl::ByAnyChar("_+"), 1));
  return std::ranges::all_of(parts, [](const std::string& part) {
    return !part.empty() && part.size() <= 10 && std::ranges::all_of(part, absl::ascii_isdigit);
  });
}

bool WasRelayed() { return getenv(kRelayedVariable) != nullptr; }

absl::Status RelayThroughSlurm(const RelayedCommand& command) {
  ClearSlurmOptions();
  setenv(kRelayedVariable, "1", 1);
  const auto job = AskSqueue(command.slurm_job_id);
  if (!job.ok()) return job.status();
  const Words& first = *job->lists.begin();
  const auto node =
      job->lists.size() == 1 && first.size() == 1 ? first.front() : ChooseNode(*job, command);
  if (!node.ok()) return node.status();
  Words words = CommandOn(*job, *node, command.name);
  words.insert(words.begin() + 1, command.needs_terminal ? "--pty" : "--input=none");
  words.insert(words.end(), command.arguments.begin(), command.arguments.end());
  if (!command.rdzv_id.empty()) words.push_back("--rdzv-id=" + command.rdzv_id);
  execvp("srun", NullTerminated(words).data());
  return absl::ErrnoToStatus(errno, "cannot start srun");
}

}  // namespace ptlaunch::control
