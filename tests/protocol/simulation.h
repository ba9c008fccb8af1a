// The real cores under a seeded storm of delays, resets, one-way partitions, pauses and crashes,
// and then a calm in which the job must come to an end. A seed replays its run exactly.
#ifndef PTLAUNCH_TESTS_PROTOCOL_SIMULATION_H_
#define PTLAUNCH_TESTS_PROTOCOL_SIMULATION_H_

#include <cstdint>
#include <string>

namespace ptlaunch {

struct SimulationResult {
  // The first promise that was broken, or "".
  std::string violation;
  bool succeeded = false;
  int generations = 0;
  // What the cores said.
  std::string transcript;
};

SimulationResult Simulate(uint32_t seed);

}  // namespace ptlaunch

#endif  // PTLAUNCH_TESTS_PROTOCOL_SIMULATION_H_
