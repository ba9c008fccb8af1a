// Failover and eviction under a seeded storm of partitions, crashes, pauses, drains and bad
// hardware. A seed replays exactly. The promises are:
//
// - Two coordinators never each run a generation of the same run.
// - A node that stays a member keeps its node rank while the job keeps its size.
// - Once the network has healed and lost nodes are replaced, the job succeeds, even if one host
//   fails in every generation.
#ifndef PTLAUNCH_TESTS_PROTOCOL_PARTITIONS_H_
#define PTLAUNCH_TESTS_PROTOCOL_PARTITIONS_H_

#include <cstdint>

#include "tests/protocol/simulation.h"

namespace ptlaunch {

struct PartitionResult : SimulationResult {
  int takeovers = 0;
  int reclaims = 0;
  int evictions = 0;
};

PartitionResult SimulatePartitions(uint32_t seed);

}  // namespace ptlaunch

#endif  // PTLAUNCH_TESTS_PROTOCOL_PARTITIONS_H_
