// Ids that are all 64-bit numbers, as types that the compiler keeps apart.
#ifndef PTLAUNCH_LIB_JOB_IDS_H_
#define PTLAUNCH_LIB_JOB_IDS_H_

#include <cstdint>

namespace ptlaunch {

// One agent, for its whole life. It is random, and never 0.
enum class AgentId : uint64_t {};
// One stream between an agent and a coordinator. A coordinator never uses a number twice.
enum class StreamId : uint64_t {};
// One command of a user, until the coordinator has replied.
enum class CallId : uint64_t {};

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_JOB_IDS_H_
