#include "launcher/commands/check/pairs.h"

#include <algorithm>
#include <format>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "launcher/commands/check/findings.h"
#include "launcher/commands/check/pair_trial.h"
#include "launcher/commands/check/ring.h"

namespace ptlaunch::check {
namespace {

// Each host's ranks, with the hosts in the order of their first ranks.
std::vector<std::vector<int>> RanksByHost(const std::vector<std::string>& hostnames) {
  std::map<std::string, size_t> indices;
  std::vector<std::vector<int>> hosts;
  for (int rank = 0; rank < std::ssize(hostnames); ++rank) {
    const auto [entry, is_new] = indices.try_emplace(hostnames[rank], hosts.size());
    if (is_new) hosts.emplace_back();
    hosts[entry->second].push_back(rank);
  }
  return hosts;
}

std::string DescribeSpeed(double speed, const std::string& partner) {
  return speed == 0 ? "a failure with " + partner
                    : std::format("{:.1f} MB/s with {}", speed / 1e6, partner);
}

}  // namespace

void CheckPairs() {
  const Context context = Context::Init({"device=none", "timeout=180"});
  const Group world = context.group("world");
  const std::vector<std::string> names = Findings(world).hosts();
  const std::vector<std::vector<int>> hosts = RanksByHost(names);
  const int count = static_cast<int>(hosts.size());
  const std::string& hostname = names[context.rank()];
  const int host = static_cast<int>(
      std::ranges::find(hosts, hostname, [&](const auto& ranks) { return names[ranks.front()]; }) -
      hosts.begin());
  const auto place = std::ranges::find(hosts[host], context.rank()) - hosts[host].begin();

  // Each GPU has a network card of its own, so every rank meets its counterpart on the other host.
  // The slowest of them stands for the pair.
  constexpr double kNotTried = std::numeric_limits<double>::infinity();
  std::vector<double> speeds(count, kNotTried);
  for (int round = 0; round < RoundsFor(count); ++round) {
    const std::optional<int> pair = PairOf(host, count, round);
    const std::vector<int>& partners =
        hosts[pair == host ? (host + 1) % count : pair.value_or(host)];
    std::optional<PairTrial> trial;
    if (pair && place < std::ssize(partners))
      trial.emplace(hostname, pair == host, [&] { context.Heartbeat(); });
    const auto cards = world.HostAllGather(trial ? trial->Prepare() : PairTrial::Card());
    const auto results =
        world.HostAllGather(trial ? trial->Measure(cards[partners[place]]) : kNotTried);
    for (int each = 0; each < count; ++each) {
      const std::optional<int> tried = PairOf(each, count, round);
      if (!tried) continue;
      for (const int rank : hosts[each]) speeds[*tried] = std::min(speeds[*tried], results[rank]);
    }
  }
  if (place != 0 || !std::ranges::contains(FindBadHosts(speeds), host)) return;
  const int before = (host + count - 1) % count;
  const int after = (host + 1) % count;
  context.ReplaceNode(std::format(
      "the pairwise check singled out {}: {} and {}, which reach {:.1f} MB/s with other hosts",
      hostname, DescribeSpeed(speeds[before], names[hosts[before].front()]),
      DescribeSpeed(speeds[host], names[hosts[after].front()]),
      std::min(speeds[(before + count - 1) % count], speeds[after]) / 1e6));
}

}  // namespace ptlaunch::check
