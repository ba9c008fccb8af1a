// The worker of `ptlaunch check`.
#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <format>
#include <functional>
#include <map>
#include <print>
#include <string>
#include <vector>

#include "launcher/commands/check/findings.h"
#include "launcher/commands/check/network.h"
#include "ptlaunch/context.h"

namespace ptlaunch::check {
namespace {

using enum Findings::Level;

constexpr size_t kCount = 4 << 20;
constexpr int kRounds = 5;
// A group is slow below this share of the bandwidth of the median group of its kind.
constexpr double kSlow = 0.5;

std::string ErrorOf(const std::function<void()>& action) {
  try {
    action();
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

bool CheckNccl(const Context& context, bool needed, Findings& findings) {
  int version = 0;
  const bool loads = ptlaunch_nccl_version(context.handle(), &version) == 0;
  if (findings.Collect(needed ? kFailed : kNotTested, "NCCL", loads ? "" : ptlaunch_last_error()))
    return false;
  const std::vector<int> versions = context.group("world").HostAllGather(version);
  const bool same = std::ranges::count(versions, version) == context.world_size();
  findings.Collect(
      same ? kOk : kFailed, "NCCL",
      std::format("version {}.{}.{}", version / 10000, version / 100 % 100, version % 100));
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

// Returns the bus bandwidth in GB/s, as NCCL's own tests define it.
double AllReduce(const Context& context, const Group& group, const DeviceMemory<int32_t>& memory) {
  const auto term = [](int rank, size_t i) { return static_cast<int32_t>((rank + i) % 101); };
  std::vector<int32_t> data(kCount);
  for (size_t i = 0; i < kCount; ++i) data[i] = term(context.rank(), i);

  context.Copy(memory.get(), data.data(), kCount);
  group.AllReduce(memory.get(), kCount);
  context.Copy(data.data(), memory.get(), kCount);

  const auto start = std::chrono::steady_clock::now();
  for (int round = 0; round < kRounds; ++round) group.AllReduce(memory.get(), kCount);
  context.Synchronize();
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;

  std::array<int32_t, 101> sums{};
  for (const int rank : group.ranks()) {
    for (size_t i = 0; i < sums.size(); ++i) sums[i] += term(rank, i);
  }
  for (size_t i = 0; i < kCount; ++i) {
    if (data[i] != sums[i % sums.size()]) throw Error("an all-reduce gave a wrong sum");
  }
  return 2.0 * (group.size() - 1) / group.size() * kRounds * kCount * sizeof(int32_t) /
         taken.count() / 1e9;
}

void CheckAllReduce(const Context& context, const Group& group, std::string_view topic,
                    Findings& findings) {
  struct Result {
    int first_member;
    float bandwidth;
  } own{group.member(0), 0};
  // First, so that a rank which fails here leaves no peer waiting in a collective.
  DeviceMemory<int32_t> memory;
  if (findings.Collect(kFailed, topic,
                       ErrorOf([&] { memory = context.Allocate<int32_t>(kCount); })))
    return;
  if (group.size() == 1) return findings.Print(kNotTested, "all-reduce", "there is only one rank");
  if (findings.Collect(kFailed, topic, ErrorOf([&] {
                         own.bandwidth = static_cast<float>(AllReduce(context, group, memory));
                       })))
    return;

  const std::vector<Result> all = context.group("world").HostAllGather(own);
  std::map<int, std::vector<int>> members;
  for (int rank = 0; rank < std::ssize(all); ++rank)
    members[all[rank].first_member].push_back(rank);
  std::vector<float> bandwidths;
  bandwidths.reserve(members.size());
  for (const auto& [first, ranks] : members) bandwidths.push_back(all[first].bandwidth);
  std::ranges::sort(bandwidths);
  const float median = bandwidths[bandwidths.size() / 2];
  findings.Print(kOk, topic,
                 std::format("{} x {} ranks: IDs shared, sums right, {:.1f} GB/s", members.size(),
                             group.size(), median));
  for (const auto& [first, ranks] : members) {
    if (all[first].bandwidth >= kSlow * median) continue;
    findings.Print(
        kWarning, topic,
        std::format("slow: {:.1f} GB/s [{}]", all[first].bandwidth, findings.NameHosts(ranks)));
  }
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
  const char* given = std::getenv("PTLAUNCH_TIMEOUT");
  const std::string timeout = std::format("timeout={}", given == nullptr ? "60" : given);
  // A rank that waits out a collective's deadline must still be in time to report that.
  const Context reporting = Context::Init({"device=none", timeout});
  const Context patient = Context::Init(
      {"device=none", std::format("timeout={}", 60 + (2 * ptlaunch_timeout(reporting.handle())))});
  Findings findings(patient.group("world"));
  findings.Collect(kOk, "ranks", std::format("{} on each host", patient.host_nproc()));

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
    CompareHosts(patient, timeout, findings);
  } else {
    findings.Print(kNotTested, "all-reduce",
                   "it needs a GPU and NCCL for every rank, and a working network");
  }
  return findings.Finish();
}

}  // namespace
}  // namespace ptlaunch::check

int main() {
  try {
    return ptlaunch::check::Main();
  } catch (const ptlaunch::Error& error) {
    std::println(stderr, "{}", error.what());
    return 1;
  }
}
