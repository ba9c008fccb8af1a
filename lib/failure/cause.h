// Exit codes, and the causes that go with them.
#ifndef PTLAUNCH_LIB_FAILURE_CAUSE_H_
#define PTLAUNCH_LIB_FAILURE_CAUSE_H_

#include <cstdint>
#include <optional>
#include <string_view>

#include "proto/messages.pb.h"

namespace ptlaunch {

inline constexpr int kExitBadSetup = 2;
inline constexpr int kExitLauncherFailed = 70;
inline constexpr int kExitNodeLost = 74;
inline constexpr int kExitRendezvousTimedOut = 75;
inline constexpr int kExitHang = 76;
inline constexpr int kExitJoinRefused = 77;
inline constexpr int kExitCannotExecute = 126;
inline constexpr int kExitNotFound = 127;
inline constexpr int kExitSignalBase = 128;

// Sets the exit code of the kinds that have a fixed one.
v1::Cause MakeCause(v1::Cause::Kind kind, std::string_view summary);
v1::Cause MakeSignalCause(v1::Cause::Kind kind, int signal, std::string_view summary);

// For a launcher that could not get something that it needs. `reason` names the limit.
v1::Cause LauncherFailed(std::string_view hostname, std::string_view reason);

inline v1::Cause StopRequested() {
  return MakeCause(v1::Cause::STOP_REQUESTED, "a user ran ptlaunch stop");
}

inline v1::Cause HostWasLost() {
  return MakeCause(v1::Cause::NODE_LOST, "the node that hosted the coordinator was lost");
}

inline v1::Cause JobEndedMeanwhile() {
  return MakeCause(v1::Cause::NODE_LOST, "this node was out of contact, and its job has ended");
}

inline v1::Cause JobIdWasTaken() {
  return MakeCause(v1::Cause::NODE_LOST, "its nodes were lost, and a later job took the job id");
}

// Makes the diagnosis the cause's evidence. The cause then names the diagnosis's suspect if there
// is exactly one and the evidence is firm, and otherwise names no rank. `event` begins the summary.
void NameCulprit(v1::Cause& cause, std::string_view event, v1::Diagnosis diagnosis);

// For a node that must leave. `reason` names the host.
v1::Cause NodeEvicted(std::string_view hostname, std::string_view reason);

// Whether a restart for this cause leaves the budget untouched.
bool IsFree(const v1::Cause& cause);

enum class Outcome : uint8_t {
  kSucceeded,
  kFailed,
  // A user or a scheduler stopped the workers.
  kCancelled,
  // The job itself changed its nodes or its set-up.
  kReformed,
  // No end is known.
  kUnfinished,
};

// The outcome of a generation that ended for this kind of cause.
Outcome OutcomeFor(v1::Cause::Kind kind);
// The same for any generation. One that has no cause has succeeded only if it has ended.
Outcome OutcomeFor(std::optional<v1::Cause::Kind> kind, bool has_ended);
// The outcome's word in reports.
std::string_view NameOf(Outcome outcome);

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_FAILURE_CAUSE_H_
