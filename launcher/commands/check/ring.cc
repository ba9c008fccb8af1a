#include "launcher/commands/check/ring.h"

#include <algorithm>

namespace ptlaunch::check {

std::optional<int> PairOf(int host, int hosts, int round) {
  for (const int pair : {host, (host + hosts - 1) % hosts}) {
    if ((hosts % 2 == 1 && pair == hosts - 1 ? 2 : pair % 2) == round) return pair;
  }
  return std::nullopt;
}

std::vector<int> FindBadHosts(std::span<const double> speeds) {
  // Healthy pairs differ too, for example by the number of switches between their hosts.
  constexpr double kSlow = 0.2;
  const int hosts = static_cast<int>(speeds.size());
  const auto speed = [&](int pair) { return speeds[(pair + hosts) % hosts]; };
  std::vector<int> bad;
  for (int host = 0; hosts >= 3 && host < hosts; ++host) {
    if (std::max(speed(host - 1), speed(host)) < kSlow * std::min(speed(host - 2), speed(host + 1)))
      bad.push_back(host);
  }
  return bad;
}

}  // namespace ptlaunch::check
