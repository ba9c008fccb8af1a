#ifndef PTLAUNCH_LIB_FAILURE_JOB_EVENT_H_
#define PTLAUNCH_LIB_FAILURE_JOB_EVENT_H_

#include <cstdint>
#include <optional>
#include <string>

#include "proto/messages.pb.h"

namespace ptlaunch {

// Something that happened to the whole job, for --on-event.
struct JobEvent {
  enum class Kind : uint8_t { kRestart, kEviction, kEnd };
  Kind kind = Kind::kEnd;
  // One line for a person.
  std::string summary;
  int64_t generation = 0;
  int restarts_used = 0;
  // Unset for an eviction, and at the end of a job that has succeeded.
  std::optional<v1::Cause> cause;
  // The host that was evicted.
  v1::HostRecord evicted;
  v1::Ledger ledger;
};

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_FAILURE_JOB_EVENT_H_
