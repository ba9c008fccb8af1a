// The real cores under a seeded storm of delays, resets, one-way partitions, pauses, crashes, hangs
// and commands, and then a calm in which the job must come to an end. A seed replays exactly.
#ifndef PTLAUNCH_TESTS_PROTOCOL_SIMULATION_H_
#define PTLAUNCH_TESTS_PROTOCOL_SIMULATION_H_

#include <cstdint>
#include <string>

namespace ptlaunch {

struct SimulationResult {
  // The first promise that was broken, or "". referee.h has the promises.
  std::string violation;
  bool succeeded = false;
  int generations = 0;
  // The faults, and what the cores said.
  std::string transcript;
};

// With `record`, the transcript also holds every effect of every core.
SimulationResult Simulate(uint32_t seed, bool record = false);

}  // namespace ptlaunch

#endif  // PTLAUNCH_TESTS_PROTOCOL_SIMULATION_H_
