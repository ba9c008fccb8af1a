// The worker of `ptlaunch check` or, with the argument "pairs", of a job's pairwise check.
#include <algorithm>
#include <cstdlib>
#include <format>
#include <optional>
#include <print>
#include <string>
#include <vector>

#include "launcher/commands/check/all_reduce.h"
#include "launcher/commands/check/findings.h"
#include "launcher/commands/check/network.h"
#include "launcher/commands/check/pairs.h"
#include "launcher/commands/check/transport.h"
#include "ptlaunch/context.h"

namespace ptlaunch::check {
namespace {

using enum Findings::Level;

void CheckRanks(const Context& context, Findings& findings) {
  const int own = context.host_nproc();
  const int most = std::ranges::max(context.group("world").HostAllGather(own));
  findings.Collect(kOk, "ranks", own == most ? std::format("{} on each host", own) : "");
  findings.Collect(
      kWarning, "ranks",
      own == most
          ? ""
          : std::format("only {} on this host, where other hosts have {}; is a GPU missing?", own,
                        most));
}

bool CheckNccl(const Context& context, bool needed, Findings& findings) {
  int version = 0;
  const char* path = nullptr;
  const bool loads = ptlaunch_nccl_version(context.handle(), &version) == 0 &&
                     ptlaunch_nccl_path(context.handle(), &path) == 0;
  if (findings.Collect(needed ? kFailed : kNotTested, "NCCL", loads ? "" : ptlaunch_last_error()))
    return false;
  const std::vector<int> versions = context.group("world").HostAllGather(version);
  const bool same = std::ranges::count(versions, version) == context.world_size();
  findings.Collect(same ? kOk : kFailed, "NCCL",
                   std::format("version {}.{}.{} at {}", version / 10000, version / 100 % 100,
                               version % 100, path));
  return same;
}

bool CheckIds(const Group& group, std::string_view topic, Findings& findings) {
  std::array<char, PTLAUNCH_UNIQUE_ID_BYTES> id{};
  std::string problem =
      ptlaunch_nccl_unique_id(group.handle(), id.data()) == 0 ? "" : ptlaunch_last_error();
  if (findings.Collect(kFailed, topic, problem)) return false;
  if (group.HostBroadcast(id) != id) problem = "its NCCL ID differs from the first member's";
  return !findings.Collect(kFailed, topic, problem);
}

void CheckGroups(const Context& context, bool has_nccl, bool has_gpus, Findings& findings) {
  std::vector<Group> checked;
  for (const Group& group : context.groups()) {
    const auto is_twin = [&](const Group& other) {
      return ptlaunch_group_same(group.handle(), other.handle()) != 0;
    };
    if ((group.size() == 1 && group.name() != "world") || std::ranges::any_of(checked, is_twin))
      continue;
    checked.push_back(group);
    const std::string topic = "group " + group.name();
    if (!has_nccl) {
      if (!findings.Collect(kFailed, topic, ErrorOf([&] { group.Barrier(); })))
        findings.Print(kOk, topic, "its members meet");
    } else if (CheckIds(group, topic, findings)) {
      if (has_gpus) {
        CheckAllReduce(context, group, topic, findings);
      } else {
        findings.Print(kOk, topic,
                       std::format("{} x {} ranks: IDs shared", context.world_size() / group.size(),
                                   group.size()));
      }
    }
  }
}

// A group that spans all hosts cannot tell which one is slow. Single hosts and pairs can.
void CompareHosts(const Context& context, const std::string& timeout, Findings& findings) {
  const std::vector<int> counts = context.group("world").HostAllGather(context.host_nproc());
  const int per_host = counts.front();
  for (const auto& [hosts, topic] : {std::pair{1, "each host"}, {2, "pairs of hosts"}}) {
    const int size = hosts * per_host;
    if (size == 1 || size >= context.world_size()) continue;
    if (std::ranges::count(counts, per_host) != context.world_size() ||
        context.world_size() % size != 0) {
      findings.Print(kNotTested, topic, "the ranks do not divide evenly");
      continue;
    }
    const Context blocks = Context::Init({"inherit_layout=0", std::format("tp={}", size), timeout});
    CheckAllReduce(blocks, blocks.group("tp"), topic, findings);
  }
}

int Main() {
  std::optional<NcclLog> log(std::in_place);
  const char* given = std::getenv("PTLAUNCH_TIMEOUT");
  const std::string timeout = std::format("timeout={}", given == nullptr ? "60" : given);
  // A rank that waits out a collective's deadline must still be in time to report that.
  const Context reporting = Context::Init({"device=none", timeout});
  const Context patient = Context::Init(
      {"device=none", std::format("timeout={}", 60 + (2 * ptlaunch_timeout(reporting.handle())))});
  Findings findings(patient.group("world"));
  CheckRanks(patient, findings);

  Context context = reporting;
  bool has_gpus =
      !findings.Collect(kFailed, "GPUs", ErrorOf([&] { context = Context::Init({timeout}); }));
  const std::vector<int> devices = patient.group("world").HostAllGather(context.device());
  const auto without = std::ranges::count(devices, -1);
  if (has_gpus) {
    findings.Collect(kOk, "GPUs", context.device() < 0 ? "" : context.device_name());
    has_gpus = !findings.Collect(without == context.world_size() ? kNotTested : kFailed, "GPUs",
                                 context.device() < 0 ? context.device_name() : "");
  }
  const bool has_nccl = CheckNccl(patient, without < context.world_size(), findings);
  CheckNetwork(patient, has_nccl, findings);
  // After a failure, NCCL would only wait out its deadline.
  const bool go_on = has_gpus && has_nccl && !findings.failed();
  CheckGroups(context, has_nccl, go_on, findings);
  if (go_on) {
    CheckTransport(*log, findings);
    CompareHosts(patient, timeout, findings);
  } else {
    findings.Print(kNotTested, "all-reduce",
                   "it needs a GPU and NCCL for every rank, and a working network");
  }
  log.reset();  // Now, because a rank that exits with a failure stops the others.
  return findings.Finish();
}

}  // namespace
}  // namespace ptlaunch::check

int main(int argc, char** argv) {
  try {
    if (argc < 2 || std::string_view(argv[1]) != "pairs") return ptlaunch::check::Main();
    ptlaunch::check::CheckPairs();
    return 0;
  } catch (const ptlaunch::Error& error) {
    std::println(stderr, "{}", error.what());
    return 1;
  }
}
