// A job that saves every step, under seeded faults: killed workers, lost nodes, a changing size,
// and damage to slots, replicas and files. The real coordinator, agents and custodians decide. The
// promises are:
//
// - All ranks of a generation restore the same checkpoint, and none gets damaged bytes.
// - That checkpoint is the newest that exists in full. If there is none, and a step was once safe,
//   the restore fails.
// - Without damage, a killed worker or a lost node costs at most one saved step.
// - When a user stops the job, the newest checkpoint that exists in full reaches the folder.
#ifndef PTLAUNCH_TESTS_PROTOCOL_CHECKPOINTS_H_
#define PTLAUNCH_TESTS_PROTOCOL_CHECKPOINTS_H_

#include <cstdint>
#include <string>

namespace ptlaunch {

struct CheckpointResult {
  // The first promise that was broken, or "".
  std::string violation;
  std::string transcript;
};

CheckpointResult SimulateCheckpoints(uint32_t seed);

}  // namespace ptlaunch

#endif  // PTLAUNCH_TESTS_PROTOCOL_CHECKPOINTS_H_
