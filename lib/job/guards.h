// A guard is a check without which the protocol would break one of its promises. Each guard has a
// name, so that a test can switch it off and see the simulator find the broken promise.
#ifndef PTLAUNCH_LIB_JOB_GUARDS_H_
#define PTLAUNCH_LIB_JOB_GUARDS_H_

#include <cstdint>

namespace ptlaunch {

enum class Guard : uint8_t {
  // A report counts only for the generation that it is about.
  kIgnoreReportsOfOtherGenerations,
  // No generation starts while a connected node still has workers of an older generation.
  kWaitForOlderWorkers,
  // A new coordinator waits for the members of the generation that it takes over.
  kWaitForFormerMembers,
  // The node that hosts the coordinator stays until the other nodes have the verdict.
  kHostOutstaysTheOthers,
  // A daemon admits a new node only after the job has shown that it is alive.
  kCheckThatTheJobLives,
  // Nodes of different runs are told apart.
  kTellRunsApart,
  // A successor takes over on silence alone only if no partition can have two sides that both run.
  kSilenceNeedsMajority,
  // A node that was lost still counts as a possible successor, and as a node of the other side.
  kRememberLostNodes,
  // A coordinator that may have been cut off from its job forms no generation with new nodes.
  kOutnumberedSideWaits,
  // No worker gets a checkpoint until every member has verified its share.
  kAllVerifyBeforeAnyRestores,
  // A save never takes the memory of the newest safe checkpoint.
  kKeepTheSafeCheckpoint,
};

// Always true in ptlaunch. The definition is weak, and tests/protocol/guards_test.cc replaces it.
bool IsOn(Guard guard);

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_JOB_GUARDS_H_
