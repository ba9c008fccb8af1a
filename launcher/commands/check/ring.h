// The plan and the verdict of the pairwise check. The hosts stand in a ring, and each is tried with
// both of its neighbours. Pair i is that of host i and the next host.
#ifndef PTLAUNCH_LAUNCHER_COMMANDS_CHECK_RING_H_
#define PTLAUNCH_LAUNCHER_COMMANDS_CHECK_RING_H_

#include <optional>
#include <span>
#include <vector>

namespace ptlaunch::check {

// A host is in at most one pair at a time, so an odd ring needs a third round.
inline int RoundsFor(int hosts) { return hosts % 2 == 0 ? 2 : 3; }
// Unset if the host sits that round out.
std::optional<int> PairOf(int host, int hosts, int round);

// `speeds` is by pair, with 0 for a pair that has failed. A host is bad if both of its pairs are
// bad, although each of its two partners has done well with another host.
std::vector<int> FindBadHosts(std::span<const double> speeds);

}  // namespace ptlaunch::check

#endif  // PTLAUNCH_LAUNCHER_COMMANDS_CHECK_RING_H_
